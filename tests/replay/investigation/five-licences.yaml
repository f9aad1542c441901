shared_resources:
  vcs: 5
