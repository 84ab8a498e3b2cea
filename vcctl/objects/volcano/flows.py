"""JobFlows, and the JobTemplates that they run."""

from msgspec import field

from vcctl.objects.meta import Kind, Object, Part


class FlowState(Part):
    phase: str = ""


class FlowStatus(Part):
    state: FlowState = field(default_factory=FlowState)


class JobFlow(Object):
    status: FlowStatus = field(default_factory=FlowStatus)


JOBFLOW = Kind("flow.volcano.sh/v1alpha1", "JobFlow", JobFlow)
JOBTEMPLATE = Kind("flow.volcano.sh/v1alpha1", "JobTemplate", Object)
