site_name: zamrobust
theme:
  name: material
  font: false
  features: [navigation.sections, toc.integrate, content.code.copy]
exclude_docs: img/draw.py
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Results:
      - reading.md
      - fragility.md
      - reports.md
      - whole-paper.md
  - Models:
      - models.md
      - conventions.md
      - claims.md
      - bootstrap.md
      - any-function.md
  - Data:
      - from-r.md
      - command-line.md
      - large-data.md
      - limits.md
  - Further tools:
      - case-studies.md
      - valuation.md
      - holdout.md
  - Extending:
      - own-estimator.md
      - adding-a-model.md
      - architecture.md
  - Reference:
      - api.md
      - benchmarks.md
  - "Appendix: methods and proofs":
      - mathematics.md
      - Proofs: proofs.md
      - proofs-kernel.md
      - The regression bound: proofs-regression.md
      - Groups, instruments and crossed effects: proofs-designs.md
      - The significance bound: proofs-significance.md
      - Likelihoods and Huber: proofs-convex.md
markdown_extensions:
  - tables
  - toc:
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
extra_css: [tables.css]
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
