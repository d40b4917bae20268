site_name: widekern
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
nav:
  - index.md
  - Tutorials: [tables.md, tutorial.md]
  - How to: [kernels.md, networks.md, ridge.md, gaussian-processes.md, scaling.md, paper.md, from-neural-tangents.md]
  - Reference: [api.md, command-line.md, options.md, model-files.md, limits.md, benchmarks.md, architecture.md]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            show_root_heading: true
            show_source: false
            show_bases: false
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_", "!^(follow|build|advance|dual|parts|smoothed|on_gaussian)$"]
