site_name: slic_jax
theme:
  name: material
  font: false
nav:
  - index.md
  - Guides: [odes.md, hidden.md, pdes.md, kernels.md, parameters.md, libraries.md, terms.md, batches.md, saving.md, gradients.md, pysindy.md]
  - method.md
  - benchmarks.md
  - papers.md
  - api.md
  - architecture.md
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            docstring_options: {warnings: false}
