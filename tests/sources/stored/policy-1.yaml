version: 1
after: 20m
allow: [notify, publish, clean]
coolDown: 1h
maxAttempts: 5
maxGpuHours: 2.5
giveUpAfter: never
maxActionsPerHour: 4
webhook: https://hook.test/path
rules:
  - match: {namespaces: [prod, infra-*], labels: {tier: gold}}
    allow: notify
    spare: true
  - match:
      queues: research, vision
      labels: tier in (test, dev)
      causes: [pvc-missing]
    giveUpAfter: 2d
