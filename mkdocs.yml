site_name: gpuspawner
site_description: Share GPUs through JupyterHub on Kubernetes
exclude_docs: |
  *.py
  __pycache__/

# A page that is missing from the navigation, or a link to a page, picture or heading that does not exist, fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # so that the site loads nothing from elsewhere
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
extra_css: [site.css]

plugins:
  # Dots separate words too, so that keep_for finds homes.keep_for.
  - search: {separator: '[\s\-.,:=/()\[\]]+'}

# Only what GitHub renders too.
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: README.md
  - Researcher's guide:
      - guide/README.md
      - guide/pausing.md
      - guide/files.md
      - guide/tools.md
      - guide/jobs.md
      - guide/jobs/code.md
      - guide/jobs/inside.md
      - guide/jobs/nodes.md
      - guide/jobs/sweeps.md
      - guide/jobs/long-runs.md
      - guide/warnings.md
  - How do I…:
      - All tasks: admin/README.md
      - Set up a hub:
          - admin/demo.md
          - admin/platforms.md
          - admin/dra.md
          - admin/hami.md
          - admin/install.md
          - admin/kubespawner.md
          - admin/images.md
          - admin/autoscaling.md
      - Share the GPUs:
          - admin/policy.md
          - admin/guarantees.md
          - admin/reservations.md
          - admin/idle.md
          - admin/pausing.md
          - admin/jobs.md
          - admin/homes.md
      - Keep it running:
          - admin/usage.md
          - admin/bills.md
          - admin/failures.md
          - admin/monitoring.md
          - admin/troubleshooting.md
  - Concepts:
      - concepts/gpus.md
      - concepts/queue.md
      - concepts/lending.md
      - concepts/saved-state.md
      - concepts/ledger.md
      - concepts/security.md
      - glossary.md
  - Reference:
      - reference/policy.md
      - reference/settings.md
      - reference/chart.md
      - reference/commands.md
      - reference/doctor.md
      - reference/demo.md
      - reference/api.md
      - reference/metrics.md
  - Measurements:
      - measurements/performance.md
      - measurements/replay.md
      - measurements/corpus.md
      - measurements/soak.md
      - measurements/tested.md
  - Development:
      - architecture.md
      - contributing.md
