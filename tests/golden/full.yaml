# Every key, each with a value that is not its default.
heartbeat_interval: 1s500ms
inactive_heartbeat_count: 4
worker_resync_window: 1h30m
worker_resync_timeout: 45s
lost_after: 2h
kill_grace: 10s
allow_root_jobs: true
recording_limit: 512M
operators: [ada]
certificate_lifetime: 30d
submit_filter: /bin/true --strict
submit_filter_timeout: 2s
prolog: /etc/xce/prolog
prolog_timeout: 1m
epilog: /bin/sh -c 'rm -rf /scratch/$XCE_JOB_ID'
epilog_timeout: 2m
host_probe: /etc/xce/probe
host_probe_timeout: 10s
host_probe_interval: 5m
shared_resources:
  vcs: 10
  matlab: 2
queues:
  normal:
    priority: 40
    default: true
    description: Everyday work
  idle:
    priority: -5
    starter: /usr/bin/nice
    starter_timeout: 1m
  urgent:
    priority: 90
    preempts: [normal, idle]
