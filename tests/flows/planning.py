"""Plans from the parameters that a command would be given."""

from panopose_flows import plan
from panopose_flows.request import Request
from panopose_flows.studies import plan as study_plan


def plan_run(sources, out, method=None, preset=None, **options):
    return plan.plan_run(Request.of(sources=sources, out=out, method=method, preset=preset, **options))[0]


def plan_study(study, sources, out, preset=None, **options):
    return study_plan.plan_study(Request.of(study=study, sources=sources, out=out, preset=preset, **options))[0]
