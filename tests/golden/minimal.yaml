heartbeat_interval: 2s
inactive_heartbeat_count: 5
worker_resync_window: 10m
worker_resync_timeout: 30s
