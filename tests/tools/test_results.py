import array
import itertools
import json
import sqlite3
import threading
from collections import Counter, UserString, deque, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import IntEnum
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Annotated, Any

import attrs
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, RootModel, SecretStr

from interlock import Retry, tool
from interlock.checkpointers import Memory
from interlock.core.data.plain import plain
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

Point = namedtuple("Point", "x y")
Level = IntEnum("Level", "LOW")
NAN = float("nan")


@dataclass
class Box:
    inside: Any


class Model(BaseModel):
    inside: Any


class Card(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex")
    number: Annotated[str, PlainSerializer(lambda number: number[-4:], when_used="json")] = "hush4242"
    pin: str = Field("hush", exclude=True)
    chip: bytes = Field(b"\xff", serialization_alias="Chip")
    inside: Any = None


@attrs.define
class Login:
    user: str
    password: str = attrs.field(repr=False)


class Client:
    def __init__(self):
        self.token = "hush"

    def __repr__(self):
        return "Client(hush)"


class Charge:
    def to_dict(self):
        return {"id": "ch_1"}


class Broken(dict):
    def items(self):
        raise ValueError("hush")


def query(sql):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute(sql)


def run_with(value, effect, returns=Any):
    """Run a tool that returns the value. Give the run, and the text that the model got."""
    calls = []

    def act() -> returns:
        calls.append(1)
        return value

    made = tool(effect, ask=False, retry=Retry(1))(act)
    model = Scripted([Propose("act"), lambda prompt: [m.text for m in prompt.messages if m.role == "result"][-1]])
    run = agent_loop().compile(model, [made], checkpointer=Memory()).run("Go.")
    assert calls == [1]
    return run.calls[0], run.output


DAY = pd.Timestamp("2027-01-02")
CONVERTED = [
    (pd.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
    (pd.DataFrame({"id": [2**60 + 1], "price": [0.5]}), [{"id": 2**60 + 1, "price": 0.5}]),
    (
        pd.DataFrame({"name": ["a", None], "n": [NAN, 1], "at": [DAY, None]}),
        [{"name": "a", "n": None, "at": "2027-01-02T00:00:00"}, {"name": None, "n": 1.0, "at": None}],
    ),
    (pd.DataFrame({"n": pd.array([1, None])}), [{"n": 1}, {"n": None}]),
    (pd.DataFrame([[1, 2, 3]], columns=["a", "a", "a (2)"]), [{"a": 1, "a (3)": 2, "a (2)": 3}]),
    (pd.DataFrame({"n": [1, 2]}).query("n > 1"), [{"index": 1, "n": 2}]),
    (pd.DataFrame({"index": [1]}, index=["x"]), [{"index": 1, "index (2)": "x"}]),
    (pd.DataFrame({"a": ["x"], "b": [1], "n": [2]}).set_index(["a", "b"]), [{"a": "x", "b": 1, "n": 2}]),
    (pd.DataFrame({("n", "sum"): [1]}), [{'["n","sum"]': 1}]),
    (pd.Series([1, NAN]), [1.0, None]),
    (pd.Series([5], index=[DAY.to_period("M")]), {"2027-01": 5}),
    (pd.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
    (pd.Categorical(["a", None]), ["a", None]),
    (np.int64(5), 5),
    ([np.bool_(True), np.float32(0.5), np.float64(0.1), np.str_("a")], [True, 0.5, 0.1, "a"]),
    (np.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
    (np.array(["2027-01-02", "NaT"], "datetime64[ns]"), ["2027-01-02T00:00:00.000000000", None]),
    (np.timedelta64(5, "ns"), "5 nanoseconds"),
    (np.array([(1, 0.5)], [("id", int), ("price", float)]), [{"id": 1, "price": 0.5}]),
    (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    (query("select 1 id, 2 id, 'a' name").fetchall(), [{"id": 1, "id (2)": 2, "name": "a"}]),
    (Login("ana", "hush"), {"user": "ana", "password": "**********"}),
    (SimpleNamespace(total=Decimal("1.50"), day=date(2027, 1, 2)), {"total": "1.50", "day": "2027-01-02"}),
    ([{"a": 1}.keys(), {"a": 1}.values(), {"a": 1}.items()], [["a"], [1], [["a", 1]]]),
    ([deque([1]), range(2), array.array("i", [1]), Counter("aa")], [[1], [0, 1], [1], {"a": 2}]),
    ([Level.LOW, UserString("a"), PurePosixPath("a/b"), "é".encode()], [1, "a", "a/b", "é"]),
    ([NAN, -float("inf")], ["nan", "-inf"]),
    ({np.int64(1): "a", date(2027, 1, 2): "b"}, {"1": "a", "2027-01-02": "b"}),
    (SecretStr("hush"), "**********"),
    (Card(), {"number": "4242", "Chip": "ff", "inside": None}),
    (Charge(), {"id": "ch_1"}),
]
# In a pydantic model, these follow the model's own rules.
CONVERTED_OUTSIDE_MODELS = [
    (Point(1, 2), {"x": 1, "y": 2}),
    ({10, 9, "b", "a"}, [9, 10, "a", "b"]),
    (b"\xff\x00", {"base64": "/wA="}),
    ([10**5000], ["1" + "0" * 5000]),
    ([DAY + pd.Timedelta(1), pd.NaT, pd.NA], ["2027-01-02T00:00:00.000000001", None, None]),
]
REFUSED = [
    (Client(), "Client"),
    (object(), "object"),
    (threading.Lock(), "lock"),
    (KeyError("hush"), "KeyError"),
    (itertools.count(), "count"),
    ((n for n in [1]), "generator"),
    (query("select 1"), "Cursor"),
    (b"\xff" * 2000, "bytes"),
    (range(10**12), "range"),
    ([1 << 200_000], "int"),
    (Broken(a=1), "Broken"),
    (pd.DataFrame({"a": [Client()]}), "Client"),
]


def name_of(value):
    return type(value).__name__


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize(("value", "expected"), CONVERTED + CONVERTED_OUTSIDE_MODELS, ids=name_of)
def test_the_model_gets_all_of_a_result(effect, value, expected):
    call, told = run_with(Box(value), effect)
    assert (call.outcome, json.dumps(call.result)) == ("ok", json.dumps({"inside": expected}))
    assert json.loads(told) == call.result


@pytest.mark.parametrize(("value", "expected"), CONVERTED, ids=name_of)
def test_a_value_is_the_same_alone_and_inside_a_pydantic_model(value, expected):
    assert plain([value, Model(inside=value)], lossy=False) == [expected, {"inside": expected}]


@pytest.mark.parametrize(("value", "kind"), REFUSED, ids=name_of)
def test_what_cannot_be_converted_fails_a_read_and_is_marked_in_a_receipt(value, kind):
    call, told = run_with(value, "read")
    assert (call.outcome, json.loads(told)["code"]) == ("error", "bad_result")
    assert f"type {kind} cannot be converted" in told
    call, receipt = run_with({"id": "R1", "rest": value}, "write")
    assert (call.outcome, call.result["id"]) == ("ok", "R1")
    assert f"[a value of type {kind} cannot be converted" in receipt
    assert not any(leak in told + receipt for leak in ("hush", "0x"))


@pytest.mark.parametrize("value", [Client(), itertools.count(), {1: "a", "1": "b"}, pd.NaT], ids=name_of)
def test_one_bad_field_of_a_model_costs_a_receipt_only_that_field(value):
    assert run_with(Card(inside=value), "read")[0].outcome == "error"
    receipt = run_with(Card(inside=value), "write")[0].result
    assert "cannot be converted" in receipt.pop("inside")
    assert receipt == {"number": "4242", "Chip": "ff"}


def test_a_root_model_that_fails_is_not_taken_for_an_empty_one():
    assert plain(RootModel[Any]({"a": b"\xff"})).startswith("[a value of type RootModel")


def test_keys_that_collide_as_text_lose_no_value():
    call, told = run_with({"1": "a", 1: "b"}, "read")
    assert call.outcome == "error" and "two of its keys" in told
    assert run_with({"1": "a", 1: "b"}, "write")[0].result == {"1": "a", "1 (2)": "b"}


@pytest.mark.parametrize(
    ("value", "returns", "outcome"),
    [
        (np.int64(5), int, "ok"),
        (query("select 1 id").fetchone(), dict, "ok"),
        (query("select 1 id").fetchall(), list[dict[str, int]], "ok"),
        (pd.DataFrame({"a": [1]}), pd.DataFrame, "ok"),
        (np.array([1]), list, "ok"),
        (np.array([1]), dict, "error"),
        (iter([1]), list[int], "error"),
        ({"a": iter([1])}, dict[str, list[int]], "error"),
    ],
)
def test_a_return_annotation_is_met_by_the_value_or_by_its_json(value, returns, outcome):
    assert run_with(value, "read", returns)[0].outcome == outcome


def test_an_arrow_table_is_known_by_its_package_and_name():
    column = SimpleNamespace(to_pylist=lambda: [1, 2])
    table = type("Table", (), {"__module__": "pyarrow.lib", "column_names": ["a"], "columns": [column]})()
    assert plain(table, lossy=False) == [{"a": 1}, {"a": 2}]
