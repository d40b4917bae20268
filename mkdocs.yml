site_name: widekern
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
nav:
  - index.md
  - gallery/index.md
  - Tutorials: [tables.md, images.md, tutorial.md]
  - How to: [kernels.md, committee.md, networks.md, layers.md, sequences-and-graphs.md, gradients.md, training.md, pytorch.md, ridge.md, gaussian-processes.md, hyperparameters.md, building-models.md, likelihoods.md, series-and-maps.md, checks.md, scaling.md, paper.md, from-neural-tangents.md]
  - Reference: [api.md, command-line.md, options.md, reading-files.md, model-files.md, limits.md, benchmarks.md, contributing.md, architecture.md]
not_in_nav: /gallery/*
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # tools/check_docstrings.py compares parameters with the signatures that exist at run time.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            members_order: source
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_", "^__call__$"]
