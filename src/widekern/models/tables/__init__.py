"""Models of tables. A table is parsed once into typed columns, which are then encoded, fitted and scored."""

from widekern.models.tables.batches import predict_batches
from widekern.models.tables.model import TableModel
from widekern.models.tables.summary import describe_table
from widekern.models.tables.survey import table_features

__all__ = ["TableModel", "describe_table", "predict_batches", "table_features"]
