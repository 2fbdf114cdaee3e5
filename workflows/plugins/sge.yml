# adflow BIDS_DIR OUT_DIR participant -w SHARED_DIR --use-plugin sge.yml
# Each node of a scan's graph is one job. Add your queue and project.
plugin: SGE
plugin_args:
  qsub_args: -l h_rt=0:30:00 -l h_vmem=16G  # address space, which PyTorch reserves freely
