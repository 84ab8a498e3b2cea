# In k9s, Shift-W on a pod, podgroup, Volcano Job or Deployment says why it waits, and Shift-X why it failed.
# Copy this file into ~/.config/k9s/plugins/, or merge it into k9s's plugins.yaml.
plugins:
  vcctl-diagnose:
    shortCut: Shift-W
    description: Why pending
    scopes: [pods, podgroups, vcjob, deployments]
    command: sh
    background: false
    # Names are arguments of their own, so the shell never reads them as code.
    args:
      - -c
      - env "$@" 2>&1 | less -+F
      - sh
      - KUBECONFIG=$KUBECONFIG
      - vcctl
      - diagnose
      - pending
      - --context=$CONTEXT
      - --namespace=$NAMESPACE
      - $RESOURCE_NAME/$NAME
  vcctl-failed:
    shortCut: Shift-X
    description: Why failed
    scopes: [pods, podgroups, vcjob, deployments]
    command: sh
    background: false
    args:
      - -c
      - env "$@" 2>&1 | less -+F
      - sh
      - KUBECONFIG=$KUBECONFIG
      - vcctl
      - diagnose
      - failed
      - --context=$CONTEXT
      - --namespace=$NAMESPACE
      - $RESOURCE_NAME/$NAME
