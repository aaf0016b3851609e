format: jb-book
root: notebooks/index
parts:
  - caption: Start here
    chapters:
      - file: docs/start
      - file: docs/glossary
  - caption: Tasks # _static/book.js ranks this part's pages first in a search
    chapters:
      - file: docs/tables
        title: Fit a model to a CSV file
        sections:
          - file: docs/layouts
      - file: docs/report
      - file: docs/models
      - file: docs/publishing
      - file: docs/privacy
      - file: docs/updating
      - file: docs/pooling
      - file: docs/synthetic
      - file: docs/your-data
        sections:
          - file: docs/formats
      - file: docs/questions
  - caption: The survival study
    chapters:
      - file: notebooks/preprocessing
      - file: notebooks/lessons/deep_exponential_family
      - file: notebooks/survival
      - file: notebooks/survival_beyond
      - file: notebooks/deep_model
      - file: notebooks/lessons/eight_cohorts
      - file: notebooks/lessons/explain_a_risk
  - caption: The privacy study
    chapters:
      - file: notebooks/lessons/private_step
      - file: notebooks/privacy
      - file: notebooks/privacy_causes
      - file: notebooks/lessons/influence_by_hand
      - file: notebooks/influence
      - file: notebooks/private_models
      - file: notebooks/private_survival
  - caption: Findings
    chapters:
      - file: notebooks/scorecard
        sections:
          - file: notebooks/budget
      - file: docs/errata
      - file: docs/rerunning
        sections:
          - file: docs/parameters
  - caption: Worked examples
    chapters:
      - file: notebooks/lessons/second_site
      - file: notebooks/lessons/three_sites
      - file: notebooks/lessons/new_question
      - file: notebooks/own_question
      - file: notebooks/report
      - file: notebooks/own_records
  - caption: Methods
    chapters:
      - file: docs/survival
      - file: docs/metrics
      - file: docs/influence
      - glob: docs/methods/*
  - caption: Reference
    chapters:
      - file: docs/reference/index
        sections:
          - glob: docs/reference/names/*
      - file: docs/data-sources
      - file: docs/reference/bibliography
  - caption: Developing
    chapters:
      - file: docs/architecture
        sections:
          - file: docs/data-model
      - file: docs/validation
      - file: docs/performance
        sections:
          - file: docs/benchmarks
