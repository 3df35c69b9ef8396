"""Reading what an endpoint answered. Whatever is not a clear verdict is no data, which neither passes nor fails."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field, StrictBool, StrictFloat, ValidationError

from fleet_api.spec.strategy import StageTask
from hub.decisions.rollout.checks import Reading, judge_values

# Prometheus sends a time, and the value as a string such as "0.5", "NaN" or "+Inf".
_Sample = tuple[float, float]


class _Series(BaseModel):
    value: _Sample


class _Vector(BaseModel):
    type: Literal["vector"] = Field(alias="resultType")
    result: list[_Series]


class _Scalar(BaseModel):
    type: Literal["scalar"] = Field(alias="resultType")
    result: _Sample


class _NotNumbers(BaseModel):
    type: Literal["matrix", "string"] = Field(alias="resultType")


class _PrometheusReply(BaseModel):
    status: Literal["success", "error"]
    data: _Vector | _Scalar | _NotNumbers | None = None
    error: str = ""
    warnings: list[str] = []
    is_partial: bool = Field(default=False, alias="isPartial")
    """VictoriaMetrics sets it while a storage node is down."""


class _WebhookReply(BaseModel):
    passed: StrictBool | None = None
    value: StrictFloat | None = None
    message: str | None = None


def read_prometheus(task: StageTask, status: int, body: bytes) -> Reading:
    try:
        reply = _PrometheusReply.model_validate_json(body)
    except ValidationError:
        return Reading("NoData", f"it answered {status}{', but not as Prometheus does' if status == 200 else ''}")
    if status != 200 or reply.status == "error" or reply.data is None:
        return Reading("NoData", f"it answered {status}", quoted=reply.error)
    if isinstance(reply.data, _NotNumbers):
        return Reading("NoData", f"the query gives a {reply.data.type}; make it give one number for each series")
    samples = [reply.data.result] if isinstance(reply.data, _Scalar) else [each.value for each in reply.data.result]
    # Thanos and remote reads report a store that is down in this way. Remarks on the query itself start with PromQL.
    if partial := [each for each in reply.warnings if not each.startswith("PromQL ")]:
        return Reading("NoData", "it warns that its answer may be partial", quoted=partial[0])
    if reply.is_partial:
        return Reading("NoData", "it says that its answer is partial")
    return judge_values(task, [value for _, value in samples])


def read_webhook(task: StageTask, status: int, body: bytes) -> Reading:
    """Reads a webhook's answer. An error status is no verdict, since a proxy sends one when the webhook is down."""
    if not 200 <= status < 300:
        return Reading("NoData", f"it answered {status}")
    try:
        reply = _WebhookReply.model_validate_json(body)
    except ValidationError:
        reply = _WebhookReply()
    return _verdict(task, reply)._replace(quoted=reply.message or "")


def _verdict(task: StageTask, reply: _WebhookReply) -> Reading:
    judged = None if reply.value is None else judge_values(task, [reply.value])
    value = judged.value if judged else None
    if reply.passed is False:
        return Reading("Failed", f"the webhook says that it failed{f', and {judged.detail}' if judged else ''}", value)
    if task.min is not None or task.max is not None:
        return judged or Reading("NoData", 'its answer is not JSON with a number as "value"')
    if reply.passed:
        return Reading("Passed", "the webhook says that it passed", value)
    return Reading("NoData", 'its answer is not JSON with "passed": true or false')
