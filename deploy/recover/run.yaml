# As shipped the policy allows nothing, so this only logs what it could do, and needs read.yaml alone.
# The policy is read at start: after editing it, run `kubectl -n vcctl rollout restart deployment vcctl-recover`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: vcctl-recover
  namespace: vcctl
data:
  policy.yaml: |
    version: 1
    after: 15m
    allow: []
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vcctl-recover
  namespace: vcctl
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: vcctl-recover}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vcctl-recover}
    spec:
      serviceAccountName: vcctl-recover
      # A preemption that is under way releases its holds before the process ends.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recover
          image: registry.invalid/vcctl # the image that you built from deploy/Dockerfile
          args: [recover, -A, --watch, --policy=/etc/vcctl/policy.yaml, --leader-elect, --yes, --output=json]
          env:
            - name: VCCTL_WEBHOOK
              valueFrom:
                secretKeyRef: {name: vcctl-webhook, key: url, optional: true}
          resources:
            requests: {cpu: 200m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/vcctl, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: vcctl-recover}
