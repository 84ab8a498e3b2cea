# Every action is allowed for every job, but a large gang gets its remedy sooner, and may cost more.
# One second of the stream stands for about a minute, and the limits are scaled to that.
version: 1
allow: [notify, publish, clean, restart, shrink, suspend, reserve, defrag, preempt]
after: 60s
coolDown: 2s
maxAttempts: 20
maxReserveTime: 30s
maxGpuHours: 0.17
maxActionsPerHour: 600
maxReservations: 4
rules:
  - match: {labels: size=large}
    after: 10s
    maxReserveTime: 180s
    reserveAnyQueue: true
    maxIdleGpus: 32
    maxMovedJobs: 12
    maxGpuHours: 0.35
