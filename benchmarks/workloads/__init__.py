"""The workloads, by module. Each is a generator of (case, value, unit) that is given a `Workers`."""

# In the order in which they run, which starts few workers.
MODULES = {
    "peers": ("send", "bulk", "drain", "drain-tasks", "orm", "latency", "footprint"),
    "growth": ("pinned", "keys", "producers", "backlog", "lifecycle", "soak", "flat-out"),
    "web": ("admin", "http"),
    "calls": ("calls",),
    "shapes": ("shapes",),
    "options": ("options",),
    "task_shapes": ("task-shapes",),
}
ALL = {name: module for module, names in MODULES.items() for name in names}
GROUPS = {"peers": MODULES["peers"], "growth": MODULES["growth"] + MODULES["web"]}

# --runs repeats these. The others load their data once, and repeat what is noisy themselves.
INTERLEAVED = ("send", "bulk", "drain", "drain-tasks", "orm", "latency")
