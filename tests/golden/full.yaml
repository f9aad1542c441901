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
policy: fcfs
placement: spread
time_zone: Europe/Oslo
releasable: [vcs]
groups:
  chip: {users: [ada], unix_groups: [eda]}
projects:
  tapeout: {groups: [chip]}
fair_share:
  half_life: 1d
  weights: {gpus: 8}
  groups:
    chip: {shares: 3, projects: {tapeout: {shares: 4}}}
limits:
  everybody: {per: [user, queue], jobs: 100, mem: 1T, resources: {vcs: 4}}
reservations:
  upgrade: {start: '2030-01-31 22:00', end: '2030-02-01 06:00', hosts: ['*']}
hosts:
  gpu*: {type: x86_64, variables: {os: rhel9}, resources: {scratch: 2}, gpus: {'0': a100}, busy_load: 7.5}
host_groups:
  big: [big*]
resource_probe: /etc/xce/lmstat-probe vcs=VCSRuntime_Net
resource_probe_timeout: 20s
resource_probe_interval: 1m
probed_resources: [vcs]
checkout_within: 5m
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
    run_window: [Mon-Fri 19:00-07:00, Sat-Sun]
    when_preempted: requeue
    preempt_signal: USR2
    preempt_grace: 2m
    hosts: ['node[01-16]']
    host_groups: [big]
  urgent:
    priority: 90
    preempts: [normal, idle]
    users: [ada]
    groups: [chip]
    defaults: {time: 10m, mem: 1G, rerun: false}
    maximums: {time: 1h, cpus: 8, mem: 64G, gpus: 1, hosts: 2, resources: {vcs: 1}}
