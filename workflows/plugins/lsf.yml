# adflow BIDS_DIR OUT_DIR participant -w SHARED_DIR --use-plugin lsf.yml
# Each node of a scan's graph is one job. Add your queue and project.
plugin: LSF
plugin_args:
  bsub_args: -n 1 -M 4GB -W 30
