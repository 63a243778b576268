# Built by scripts/site. The home page, the menu and the API pages come from scripts/site_pages.py.
site_name: tramai
site_dir: build/site
use_directory_urls: false  # so that it can be opened from disk
theme:
  name: material
  font: false  # no request to another host
  features: [content.code.copy, navigation.sections]
hooks: [scripts/site_pages.py]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options: {warn_missing_types: false, warn_unknown_params: false, returns_named_value: false, returns_multiple_items: false}
            filters: ["!^_", "!^test_"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
