"""The profiler: traces, totals, and switching it while other threads work."""

import json
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import pytest
from fresh_process import run_fresh
from mxnet import profiler
from networks import array_for, small_block
from oracle import agree


def start(path, **options):
    mx.nd.waitall()
    defaults = {"filename": str(path), "aggregate_stats": True, "continuous_dump": False}
    profiler.set_config(**defaults | options)
    profiler.dumps(reset=True)
    profiler.set_state("run")


@pytest.fixture
def trace(tmp_path):
    yield tmp_path / "tracé.json"
    # Leaves no events for the next test, or for a trace at exit.
    profiler.set_config(filename=str(tmp_path / "rest.json"), continuous_dump=False)
    profiler.dump()


def events_in(path):
    """Checks that every span that begins also ends, and no earlier."""
    file, open_spans = json.loads(Path(path).read_text()), {}
    assert file["displayTimeUnit"] == "ms"
    for event in file["traceEvents"]:
        key = event["name"], event.get("cat"), event["pid"], event.get("tid")
        if event["ph"] in "Bb(":
            open_spans.setdefault(key, []).append(event["ts"])
        elif event["ph"] in "Ee)":
            assert open_spans[key].pop() <= event["ts"]
    assert not any(open_spans.values())
    return file["traceEvents"]


def finish(path):
    mx.nd.waitall()
    profiler.dump()
    return events_in(path)


def operators(events):
    return Counter(e["name"] for e in events if e["ph"] == "B" and e["cat"] == "operator")


def totals(**options):
    mx.nd.waitall()
    return json.loads(profiler.dumps(format="json", **options))


@pytest.mark.parametrize("category", ["imperative", "symbolic", "api", "memory"])
def test_each_category_alone(category, trace):
    x, graph = mx.nd.ones(100), mx.nd.CachedOp(mx.sym.exp(mx.sym.var("x")))
    names = ["imperative", "symbolic", "api", "memory"]
    start(trace, **{f"profile_{name}": name == category for name in names})
    graph(mx.nd.sqrt(x)).wait_to_read()
    events = finish(trace)
    categories = {event.get("cat") for event in events}
    assert ("sqrt" in operators(events)) == (category == "imperative")
    assert ("exp" in operators(events)) == (category == "symbolic")
    assert ("MXNET_C_API" in categories) == (category == "api")
    assert ("Device Storage" in categories) == (category == "memory")


def test_profiled_network_gives_the_same_output(trace):
    net, x = small_block(), array_for("x", (2, 3, 8, 8))
    net.hybridize()
    want = net(x).asnumpy()
    start(trace, profile_all=True)
    assert (net(x).asnumpy() == want).all()
    assert {"Convolution+BatchNorm+Activation", "Pooling"} <= operators(finish(trace)).keys()


def own_objects(path):
    # Only the first dump of the original's process is valid JSON, and `dumps` counts as one.
    profiler.set_config(filename=str(path), aggregate_stats=True, continuous_dump=False)
    profiler.set_state("run")
    domain = profiler.Domain("mine")
    for timer in domain.new_task("task"), domain.new_frame("frame"), profiler.Event("event"):
        for _ in range(2):
            timer.start()
            timer.stop()
    counter = domain.new_counter("counter", 5)
    counter += 10
    counter -= 3
    for scope in "global", "process", "thread", "task", "marker":
        domain.new_marker(f"{scope} marker").mark(scope)
    own = [e for e in finish(path) if e["name"].endswith(("task", "frame", "event", "er"))]
    groups = totals()["Time"]
    counts = {
        (group, name): (row["Count"], sorted(row))
        for group in groups
        for name, row in groups[group].items()
        if name in ("task", "frame", "event")
    }
    fields = ["name", "cat", "ph", "args"]
    return counts, sorted(repr([event.get(field) for field in fields]) for event in own)


def test_tasks_frames_events_counters_and_markers(trace):
    counts, events = agree(own_objects, trace)
    assert len(counts) == 3 and len(events) == 20


def test_names_are_escaped(trace):
    start(trace)
    name = 'a "b" \\ \n é'
    profiler.Domain(name).new_counter(name, 1)
    assert totals()["Time"][name][name]["Count"] == 1
    assert [event["args"] for event in finish(trace) if event["name"] == name] == [{name: 1}]


def test_totals_sorting_and_reset(trace):
    x = mx.nd.ones(50_000)
    start(trace, profile_all=True)
    calls = {"sqrt": 3, "exp": 1, "sin": 7}
    for name in Counter(calls).elements():
        getattr(mx.nd, name)(x)
    for key in "Total", "Avg", "Min", "Max", "Count":
        for ascending in False, True:
            rows = totals(sort_by=key.lower(), ascending=ascending)["Time"]["operator"]
            column = [row[key] for row in rows.values()]
            assert column == sorted(column, reverse=not ascending)
    assert {name: row["Count"] for name, row in rows.items()} == calls
    assert all(row["Min"] <= row["Avg"] <= row["Max"] <= row["Total"] for row in rows.values())
    assert totals()["Unit"] == {"Time": "ms", "Memory": "kB"}
    table = profiler.dumps(reset=True)
    assert table.lstrip().startswith("Profile Statistics:")
    assert ["sin", "7"] in [line.split()[:2] for line in table.splitlines()]
    assert "operator" not in totals()["Time"]


def test_memory_rises_and_falls(trace):
    start(trace)
    mx.nd.ones(1_000_000, mx.cpu(4)).wait_to_read()
    assert totals()["Memory"]["Device Storage"]["Memory: cpu/4"]["Max"] == pytest.approx(
        4000, abs=1
    )
    name = "Memory: cpu/4"
    in_use = [event["args"][name] for event in finish(trace) if event["name"] == name]
    assert max(in_use) >= 4_000_000 and in_use[-1] == 0


def test_pause_stop_and_partial_dumps(trace):
    x = mx.nd.ones(4)
    start(trace)
    mx.nd.sqrt(x)
    profiler.dump(False)
    assert operators(events_in(trace)) == {"sqrt": 1}
    profiler.pause()
    mx.nd.exp(x)
    profiler.resume()
    mx.nd.sin(x)
    profiler.set_state("stop")
    mx.nd.cos(x)
    assert operators(finish(trace)) == {"sqrt": 1, "sin": 1}


def test_continuous_dump_needs_no_call(trace):
    start(trace, continuous_dump=True, dump_period=0.01)
    mx.nd.sqrt(mx.nd.ones(4))
    while not (trace.exists() and b'"sqrt"' in trace.read_bytes()):
        time.sleep(0.01)
    assert operators(finish(trace))["sqrt"] == 1


def test_unwritable_file_is_named_and_loses_nothing(trace):
    path = trace.parent / "absent" / "trace.json"
    start(path)
    mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    with pytest.raises(mx.MXNetError, match="absent/trace.json"):
        profiler.dump()
    path.parent.mkdir()
    assert operators(finish(path))["sqrt"] == 1


@pytest.mark.parametrize("bad", [{"colour": 1}, {"profile_all": "maybe"}, {"dump_period": -1}])
def test_bad_setting_is_named(bad):
    with pytest.raises(mx.MXNetError, match=next(iter(bad))):
        profiler.set_config(**bad)


def test_every_control_is_safe_while_threads_work(trace):
    stop, path = threading.Event(), str(trace.parent / "x.params")
    mx.nd.save(path, mx.nd.ones((100, 100)))

    def work():
        while not stop.is_set():
            assert mx.nd.load(path)[0].sum().asscalar() == 10_000

    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(work) for _ in range(8)]
        try:
            for turn in range(20):
                start(trace, profile_all=True, continuous_dump=turn % 2, dump_period=0.001)
                for control in profiler.pause, profiler.resume, profiler.dumps:
                    control()
                assert mx.nd.sqrt(mx.nd.ones(1)).asscalar() == 1
                profiler.dump(turn % 3 == 0)
                profiler.set_state("stop")
        finally:
            stop.set()
        for job in jobs:
            job.result()
    assert "sqrt" in operators(finish(trace))


def work_around_a_fork():
    mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    if (child := os.fork()) == 0:
        mx.nd.exp(mx.nd.ones(4)).wait_to_read()
        return
    assert os.waitpid(child, 0)[1] == 0


def test_autostart_writes_the_parents_trace_at_exit(tmp_path):
    settings = {"MXNET_PROFILER_AUTOSTART": "1", "MXNET_PROFILER_MODE": "3"}
    run_fresh(work_around_a_fork, cwd=tmp_path, **settings)
    assert os.listdir(tmp_path) == ["profile.json"]
    assert operators(events_in(tmp_path / "profile.json")).keys() == {"_ones", "sqrt"}
