"""A simulated cluster that runs programs and writes PyTorch traces of them. Times are microseconds.

It shares no code or method with the replay: work is executed as it becomes ready, so it is an independent oracle.
"""

import json
import random
from collections import defaultdict, deque
from dataclasses import dataclass, field

from support.captures import event, gpu_event

ALL_REDUCE, SEND_RECV = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", "ncclDevKernel_SendRecv"
MAIN, SIDE, COMMUNICATION = 7, 13, 20
START_US = 1_000_000


@dataclass(eq=False)
class Work:
    name: str
    us: float
    stream: int
    handed: float
    correlation: int
    after: list
    # Collectives and messages: what identifies it on all its ranks, and how many they are.
    meeting: tuple | None = None
    members: int = 1
    details: dict = field(default_factory=dict)
    start: float | None = None
    end: float | None = None


class Rank:
    """One host and its GPU. A program is a generator over it, which uses `yield from` wherever the host may block."""

    def __init__(self, machine, number):
        self.machine, self.number = machine, number
        self.now, self.thread, self.events, self.correlation = START_US, 700, [], 0
        self.queues, self.last, self.holds = defaultdict(deque), {}, defaultdict(list)
        self.free, self.launched, self.counts = defaultdict(float), [], defaultdict(int)

    def _factor(self, name):
        factors = [factor for text, factor, rank in self.machine.scales if text in name and rank in (None, self.number)]
        return factors[0] if factors else 1

    def _span(self, category, name, start, **details):
        self.events.append(event(category, name, start, self.now - start, tid=self.thread, **details))

    def _call(self, name, us):
        start, self.now, self.correlation = self.now, self.now + us, self.correlation + 1
        self._span("cuda_runtime", name, start, correlation=self.correlation)

    def _sync_event(self, name, **details):
        if self.machine.records_waits:
            self.events.append(event("cuda_sync", name, self.now, 1, pid=0, correlation=self.correlation, **details))

    def step(self, number, start):
        self._span("user_annotation", f"ProfilerStep#{number}", start)

    def work_on_host(self, name, us, category="python_function"):
        start, self.now = self.now, self.now + us * self._factor(name)
        self._span(category, name, start)

    def _enqueue(self, name, us, stream, **more):
        if not self._factor(name):
            # A collective that is removed waits for no other rank.
            more |= {"meeting": None, "members": 1}
        work = Work(
            name, us * self._factor(name), stream, self.now, self.correlation, self.holds.pop(stream, []), **more
        )
        self.queues[stream].append(work)
        self.last[stream] = work
        return work

    def launch(self, kernel, us, stream=MAIN, operator="aten::mm", host_us=15, **more):
        start = self.now
        self.now += host_us * self._factor(operator)
        called, depth = self.now, self.machine.queue_depth
        if len(self.launched) >= depth:
            yield from self._until_done([self.launched[-depth]], wake_us=0)
        self.now, self.correlation = self.now + 4 * self._factor(operator), self.correlation + 1
        self._span("cuda_runtime", "cudaLaunchKernel", called, correlation=self.correlation)
        self.launched.append(self._enqueue(kernel, us, stream, **more))
        self.now += self._factor(operator)
        self._span("cpu_op", operator, start)

    def launch_graph(self, kernels):
        self._call("cudaGraphLaunch", 10)
        for kernel, us in kernels:
            self._enqueue(kernel, us, MAIN)

    def all_reduce(self, us, stream=COMMUNICATION):
        self.counts["all"] += 1
        size = len(self.machine.ranks)
        details = {"Collective name": "allreduce", "Group size": size}
        yield from self.launch(
            ALL_REDUCE,
            us,
            stream,
            "record_param_comms",
            meeting=("all", self.counts["all"]),
            members=size,
            details=details,
        )

    def message(self, verb, peer, us, stream=MAIN):
        route = (self.number, peer) if verb == "send" else (peer, self.number)
        self.counts[route] += 1
        members = list(range(len(self.machine.ranks)))
        details = {
            "Collective name": verb,
            "Dst Rank" if verb == "send" else "Src Rank": peer,
            "Process Group Ranks": str(members),
        }
        yield from self.launch(
            SEND_RECV, us, stream, "record_param_comms", meeting=(route, self.counts[route]), members=2, details=details
        )

    def copy(self, us, direction="HtoD", stream=MAIN):
        self._call("cudaMemcpyAsync", 6)
        self._enqueue(f"Memcpy {direction}", us, stream)

    def record(self, stream):
        self._call("cudaEventRecord", 1)
        return self.last.get(stream), stream, self.correlation

    def wait(self, stream, recorded):
        work, source, correlation = recorded
        self._call("cudaStreamWaitEvent", 1)
        self._sync_event(
            "Stream Wait Event", stream=stream, wait_on_stream=source, wait_on_cuda_event_record_corr_id=correlation
        )
        self.holds[stream] += filter(None, [work])

    def _until_done(self, works, wake_us=4):
        while any(work.end is None for work in works):
            yield
        self.now = max([self.now, *(work.end for work in works)]) + wake_us

    def _block(self, operator, name, works, **sync):
        if not self._factor(operator):
            return
        start = self.now
        self.now += 2
        called, self.correlation = self.now, self.correlation + 1
        yield from self._until_done(works() if callable(works) else works)
        self._span("cuda_runtime", name, called, correlation=self.correlation)
        if sync:
            self._sync_event(sync.pop("kind"), **sync)
        self.now += 1
        self._span("cpu_op", operator, start)

    def item(self):
        yield from self._block(
            "aten::item", "cudaStreamSynchronize", [self.last[MAIN]], kind="Stream Sync", stream=MAIN
        )

    def to_cpu(self, us):
        """A copy to pageable memory, which blocks inside a call that is named as if it did not."""
        yield from self._block("aten::_to_copy", "cudaMemcpyAsync", lambda: [self._enqueue("Memcpy DtoH", us, MAIN)])

    def wait_for_event(self, recorded):
        work, source, correlation = recorded
        details = {"kind": "Event Sync", "wait_on_stream": source, "wait_on_cuda_event_record_corr_id": correlation}
        yield from self._block("Event.synchronize", "cudaEventSynchronize", [work], **details)

    def synchronize(self):
        yield from self._block("torch.cuda.synchronize", "cudaDeviceSynchronize", list(self.last.values()))


class Machine:
    def __init__(self, ranks=1, *, scales=(), records_waits=False, queue_depth=1024, seed=0, jitter=0.3):
        self.scales, self.records_waits, self.queue_depth = scales, records_waits, queue_depth
        self._noise, self._jitter, self._arrived = random.Random(seed), jitter, defaultdict(list)
        self.ranks = [Rank(self, number) for number in range(ranks)]

    def run(self, program):
        """Return the wall time, from the start to the end of the last work or host code."""
        hosts = [program(rank) for rank in self.ranks]
        while True:
            hosts = [host for host in hosts if next(host, "ended") != "ended"]
            moved = [self._advance(rank, stream) for rank in self.ranks for stream in list(rank.queues)]
            if not hosts and not any(queue for rank in self.ranks for queue in rank.queues.values()):
                return max(max(rank.now, *rank.free.values(), 0) for rank in self.ranks) - START_US
            assert any(moved), "deadlock"

    def _about(self, us):
        return us * self._noise.uniform(1 - self._jitter, 1 + self._jitter)

    def _advance(self, rank, stream):
        queue, moved = rank.queues[stream], False
        while queue and all(each.end is not None for each in queue[0].after):
            work = queue[0]
            if work.start is None:
                earlier = max([rank.free[stream], *(each.end for each in work.after)])
                work.start, moved = round(max(work.handed + self._about(5), earlier + self._about(1.5)), 3), True
                members = self._arrived[work.meeting] if work.meeting else []
                members.append(work)
                for member in members if len(members) == work.members else ():
                    member.end = round(max(each.start for each in members) + max(each.us for each in members), 3)
            if work.end is None:
                break
            queue.popleft()
            rank.free[stream], moved = work.end, True
            category = "gpu_memcpy" if work.name.startswith("Memcpy") else "kernel"
            details = {"category": category, "stream": stream, "correlation": work.correlation, **work.details}
            rank.events.append(gpu_event(work.name, work.start, work.end - work.start, **details))
        return moved

    def write(self, folder, clock_offsets=None):
        folder.mkdir(parents=True, exist_ok=True)
        for rank in self.ranks:
            offset = clock_offsets[rank.number] if clock_offsets else 0
            events = [
                {**each, "ts": round(each["ts"] + offset, 3), "dur": round(each["dur"], 3)} for each in rank.events
            ]
            job = (
                {"distributedInfo": {"rank": rank.number, "world_size": len(self.ranks)}} if len(self.ranks) > 1 else {}
            )
            (folder / f"rank{rank.number}.json").write_text(
                json.dumps({"schemaVersion": 1, "deviceProperties": [], **job, "traceEvents": events})
            )
        return folder
