site_name: bayesml
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            merge_init_into_class: true
            inherited_members: true
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            filters: ["!^_", "!^[A-Z_]{4,}$"]
nav:
  - index.md
  - coming-from.md
  - Models: [declaring.md, linear.md, multilevel.md, naive-bayes.md, factorization.md, kernels.md, perceptrons.md, boosting.md]
  - Using them: [data.md, methods.md, results.md, questions.md, experiments.md, saving.md, scale.md]
  - Figures: [benchmarks.md, quality.md]
  - reference.md
  - Contributing: [architecture.md, development.md]
