format: jb-book
root: notebooks/index
parts:
  - caption: Start here
    chapters:
      - file: docs/start
      - file: notebooks/preprocessing
  - caption: Survival
    chapters:
      - file: notebooks/lessons/deep_exponential_family
      - file: notebooks/survival
      - file: notebooks/survival_beyond
      - file: notebooks/deep_model
      - file: notebooks/lessons/eight_cohorts
      - file: notebooks/lessons/explain_a_risk
  - caption: Privacy
    chapters:
      - file: notebooks/lessons/private_step
      - file: notebooks/privacy
      - file: notebooks/privacy_causes
      - file: notebooks/lessons/influence_by_hand
      - file: notebooks/influence
      - file: notebooks/private_models
      - file: notebooks/private_survival
  - caption: Your data
    chapters:
      - file: notebooks/lessons/second_site
      - file: notebooks/lessons/three_sites
      - file: notebooks/lessons/new_question
      - file: notebooks/own_question
      - file: notebooks/report
      - file: notebooks/own_records
  - caption: Findings
    chapters:
      - file: notebooks/scorecard
      - file: notebooks/budget
      - file: docs/errata
  - caption: Manual
    chapters:
      - file: docs/tables
      - file: docs/layouts
      - file: docs/your-data
      - file: docs/formats
      - file: docs/questions
      - file: docs/models
      - file: docs/report
      - file: docs/publishing
      - file: docs/updating
      - file: docs/pooling
      - file: docs/synthetic
      - file: docs/privacy
      - file: docs/rerunning
      - file: docs/parameters
      - file: docs/survival
      - file: docs/influence
      - file: docs/metrics
  - caption: Developing
    chapters:
      - file: docs/architecture
      - file: docs/data-model
      - file: docs/validation
      - file: docs/performance
      - file: docs/benchmarks
  - caption: Reference
    chapters:
      - file: docs/reference/index
        sections:
          - glob: docs/reference/names/*
      - file: docs/data-sources
      - file: docs/reference/bibliography
