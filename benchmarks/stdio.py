"""Two processes on stdio, typed at both ends: the usual workloads, other inputs, and acpgen's other ways in."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks.timing import Order, client, program, start_up

STREAM = Order("chunks")
TOOLS = Order("tools", "x = 1\n", 100)
READS = Order("reads", "hello\n")
ONE_CORE = {"one_core": True, "warm_ups": 4}
"""Node compiles hot code in another thread, so on one core it takes longer to reach its full speed."""
LINE = 'print("héllo")  \n'

AGENTS = {
    "acpgen": program("stubs.py", "asyncio", "msgspec"),
    "acpgen (trio)": program("stubs.py", "trio", "msgspec"),
    "python": program("official.py"),
    "typescript": program("official.mjs"),
}
PAIRS = {name: agent + agent for name, agent in AGENTS.items()}
BARE = program("bare.py")

WORKLOADS = {"stream": STREAM, "paced": Order("paced"), "tools": TOOLS, "large": Order("reads", LINE, 250_000)}
INPUTS = {
    "non-ASCII chunks": Order("chunks", "Größe 日本語 🙂"),
    "1 kB chunks": Order("chunks", 'Say "hi" to the café.\n', 45),
    "100 kB chunks": Order("chunks", 'Say "hi" to the café.\n', 4500),
    "1 MB images": Order("images", "iVBORw0KGgoAAAAN", 62_500),
    "15 kB tool updates": Order("tools", "x = 1\n", 1000),
}
CROWDS = {
    "stream in 100 sessions": Order("chunks", sessions=100),
    "rpc in 100 sessions": Order("reads", "hello\n", sessions=100),
}


def compare(commands, orders, rounds, *, warm_ups=0, **options):
    """Row -> contender -> median rate. The contenders take turns, so that noise falls on all of them."""
    samples = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        runners = {name: stack.enter_context(client(command, **options)) for name, command in commands.items()}
        for row, order in orders.items():
            for _ in range(warm_ups + rounds):
                for name, runner in runners.items():
                    samples[row][name].append(runner.rate(order))
    return {row: {name: median(rates[warm_ups:]) for name, rates in each.items()} for row, each in samples.items()}


def starts(agents, rounds):
    """`agents` gives each contender's command and protocol version."""
    runs = [{name: start_up(*agent) for name, agent in agents.items()} for _ in range(rounds * 3)]
    return {
        row: {name: median(run[name][column] for run in runs) for name in agents}
        for column, row in enumerate(["start-up (ms)", "memory (MB)"])
    }


def workloads(rounds):
    pairs = PAIRS | {"bare": BARE * 2}
    rates = compare(pairs, WORKLOADS, rounds) | compare(pairs, {"rpc": READS}, rounds, **ONE_CORE)
    return rates | starts({name: (command, 1) for name, command in (AGENTS | {"bare": BARE}).items()}, rounds)


def inputs(rounds):
    readers = {name: command + program("canned.py") for name, command in AGENTS.items()}
    canned = {"tags last": Order("tags last"), "updates that need repair": Order("repaired")}
    pairs = PAIRS | {"bare": BARE * 2}
    rows = compare(pairs, INPUTS, rounds)
    del pairs["typescript"]  # It refuses messages over 32 MiB.
    rows |= compare(pairs, {"45 MB file reads": Order("reads", LINE, 2_100_000)}, rounds)
    return rows | compare(PAIRS, CROWDS, rounds) | compare(readers, canned, rounds)
