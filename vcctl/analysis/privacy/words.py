"""The words that anonymizing leaves alone, because they mean something to Kubernetes, Volcano or vcctl."""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


COMMON = _set("""
    root default kube system cluster node critical volcano scheduler controller controllers configmap conf podgroup
    autoscaler karpenter hami vgpu pd device plugin config yaml dcgm exporter monitor metrics nvidia amd intel com gpu
    mig cpu memory pods storage ephemeral hugepages requests limits count deviceclass storageclass k s io Gi Mi
    persistentvolumeclaims app name spark role driver executor head launcher master worker dlrover manager yarn
    chief mpimaster headgroup local dir ray logs mpi job kubectl flux spack install
    true false True False TRUE FALSE yes no hard soft any all spread binpack
    koordinator slo resource threshold colocation agent configuration cores vfio rdma BE LS LSR LSE HLS REDACTED
""")
"""Anywhere in a name."""

MEASURE = re.compile(r"-?([0-9]++(\.[0-9]++)?([KMGTP]i|[mun]?s|[numkMGTh%])?){1,4}")
"""A number, quantity or duration."""

PUBLIC_DOMAIN = re.compile(
    r"(?!node-role\.|node-restriction\.|(.*\.)?(storageclass|deviceclass|tree\.hnc)\.)([a-z0-9-]+\.)*"
    r"(kubernetes\.io|k8s\.io|x-k8s\.io|volcano\.sh|hami\.io|hami\.sh|4pd\.io|koordinator\.sh|karpenter\.sh|ray\.io"
    r"|kubeflow\.org|argoproj\.io|fluxcd\.io|hadoop\.apache\.org|elasticjob\.dlrover|iml\.github\.io"
    r"|nvidia\.com|amd\.com|intel\.com|huawei\.com|habana\.ai|cambricon\.com|hygon\.com|metax-tech\.com"
    r"|kunlunxin\.com|enflame\.com|iluvatar\.(ai|com)|mthreads\.com)"
    # Other hosts of the clouds are named by their customers.
    r"|(cloud\.)?google\.com|aws\.amazon\.com|(k8s|eks|vpc)\.amazonaws\.com"
    r"|(kubernetes|(disk|file|blob)\.csi)\.azure\.com"
)
"""Keys under these, and API groups, are a product's words."""

HARDWARE_LABEL = re.compile(
    r"nvidia\.com/[\w.+-]+\.(product|sharing-strategy)|amd\.com/gpu\.product-name|gpu\.intel\.com/product"
    r"|cloud\.google\.com/gke-((tpu-)?accelerator|gpu-partition-size)|k8s\.amazonaws\.com/accelerator"
    r"|amd\.com/compute-memory-partition|servertype|node\.kubernetes\.io/npu\.chip\.name|node\.koordinator\.sh/gpu-model"
    r"|kubernetes\.io/(arch|os)|koordinator\.sh/(qosClass|priority-class)"
)
"""Their values name a model of card or a class of service, and vcctl parses them. Numbers stay under any key."""

SETTINGS = _set("""
    enqueue allocate backfill preempt reclaim gangpreempt gangreclaim shuffle priority gang conformance overcommit drf
    predicates proportion capacity nodeorder binpack cdp deviceshare extender network-topology-aware nodegroup
    numa-aware numaaware pdb rescheduling resource-strategy-fit resourcequota sla task-topology tdm usage
    MostAllocated LeastAllocated type weight enable resources policy sra proportional resourceWeight resourceProportion
    actions tiers plugins configurations arguments
    estimator fairshare mem params name lowNodeUtilization offlineOnly thresholds targetThresholds
""")
"""In the scheduler's configuration."""

MESSAGES = _set("""
    a admission affinity after all allocatable already an and annotation anti-affinity are as at attach available
    be because been binding bound budget by can cannot capability claim claims clean closed command condition
    container could create created creating delete deleted denied did didn't disruption do does doesn't due enough
    err error evict evicted eviction exceed exceeded exceeds execute executed existing exists failed filter fit for
    forbidden found free from gang gated group had has have helpful higher immediate in incoming insufficient invalid
    is it its job large less limit limited limitrange limits low make match max maximum minavailable minimum missing
    more must namespace no node node(s) nodes not number of on once only or origin overused pending per
    persistentvolumeclaim persistentvolumeclaims pipelined plugin pod pod's podgroup pods ports pre-predicates
    preempt preempted preemption priority priorityclass queue quota ready reason reclaim redacted request requested
    requests resource resources rules running satisfy scheduled scheduler scheduling selector specify spread start
    succeed sure taint taint(s) task tasks than that the threshold to tolerate too topology unavailable unbound
    unresolvable unschedulable untolerated up usage used using value victims volume was webhook were with
    action abortjob restartjob resumejob terminatejob completejob cancelling deletion marking affinity/selector
    message allocated number numa cards cores vgpu exclusive deviceshare tdm numaaware extender revocable zone
    successfully assigned possibly released satisfied schedulable
""")
"""In lower case: what schedulers and controllers say around the names."""
