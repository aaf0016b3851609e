title: Survival and privacy in health records
author: the ehrstudy maintainers
copyright: ""
exclude_patterns: [".*", runs]

execute:
  execute_notebooks: "off" # papermill executes; the book shows stored outputs

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

bibtex_bibfiles: [references.bib]

sphinx:
  config:
    extensions: # Jupyter Book's own, without sphinx_thebe, whose script needs the network
      - myst_nb
      - jupyter_book
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_togglebutton
      - sphinx_design
      - sphinx_external_toc
      - sphinxcontrib.bibtex
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - ehrstudy.study.book.extension
    language: en
    include_patterns: ["notebooks/*.ipynb", "notebooks/lessons/*.ipynb", "docs/**"]
    html_copy_source: false
    html_show_copyright: false
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: []
      use_download_button: false
      use_fullscreen_button: false
    myst_heading_anchors: 3
    nb_render_markdown_format: commonmark # computed prose can hold no directive
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    add_module_names: false
    autodoc_typehints: none
    autodoc_default_options:
      exclude-members: >- # public to the package's other modules, but not to its users
        asking, at, bootstrap, check, encode, fold, folds, given, headline, judged, labels, needs,
        of, on, outcome, outputs, remarks, repeats, require_events, risk, risks, row, row_labels,
        rows, seed, survival, times, truth, youngest, dated, unit_column, model_config,
        correction_, equation, measure, over,
        set_fit_request, set_predict_request, set_score_request
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    napoleon_use_ivar: true
    napoleon_use_param: false
    strip_signature_backslash: true # or config_ loses its underscore
    default_role: literal
    toc_object_entries: false
    python_use_unqualified_type_names: true
