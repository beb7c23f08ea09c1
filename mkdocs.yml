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
  - Start here: index.md
  - Use:
      - Reading an audit: reading.md
      - whole-paper.md
      - Reports and plots: reports.md
      - models.md
      - Auditing the claim: claims.md
      - bootstrap.md
      - command-line.md
      - case-studies.md
      - limits.md
      - large-data.md
      - Coming from R: from-r.md
  - Go further:
      - fragility.md
      - valuation.md
      - any-function.md
      - own-estimator.md
      - holdout.md
      - adding-a-model.md
      - architecture.md
  - Reference:
      - api.md
      - mathematics.md
      - Proofs: proofs.md
      - proofs-kernel.md
      - The regression bound: proofs-regression.md
      - Groups, instruments and crossed effects: proofs-designs.md
      - The significance bound: proofs-significance.md
      - Likelihoods and Huber: proofs-convex.md
      - benchmarks.md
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
