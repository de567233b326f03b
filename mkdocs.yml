site_name: Hornwork
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
extra_css: [tables.css]
hooks: [scripts/flag_reference.py]
nav:
  - index.md
  - Tutorials: [tutorial-command.md, tutorial-fit.md, tutorial-export.md]
  - How-to guides: [tasks.md, identities.md, layers.md, own-code.md, devices.md]
  - Reference: [command-line.md, flags.md, files.md, serving.md, performance.md, coming-from.md, architecture.md]
  - Python API: [api/layers.md, api/losses.md, api/metrics.md, api/models.md, api/ops.md, api/runner.md]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false}
            extensions: [scripts/fence_doctests.py]
            filters: ["!^_", "!^(build|call|get_config|from_config|.*_step|compute_.*)$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false
