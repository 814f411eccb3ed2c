"""The workloads, by module. Each is a generator of (case, value, unit) that is given a `Workers`."""

# In the order in which they run, which starts few workers.
MODULES = {
    "peers": ("send", "bulk", "drain", "drain-tasks", "orm", "features", "latency", "footprint"),
    "growth": ("pinned", "keys", "producers", "backlog", "listing", "lifecycle", "soak", "flat-out"),
    "web": ("admin", "http", "scrape"),
    "calls": ("core-calls",),
    "feature_calls": ("feature-calls",),
    "shapes": ("shapes",),
    "workflows": ("five-steps", "fan-in", "many-children", "limited-workflows"),
    "options": ("options", "task-shapes", "tenants", "fair-share"),
    "tenants": ("tenant-producers", "quiet-tenant"),
    "waiting": ("waiting",),
}
ALL = {name: module for module, names in MODULES.items() for name in names}
# Every run has these, for the systems that have workflows.
RACES = ("five-steps", "fan-in")
GROUPS = {
    "peers": MODULES["peers"] + RACES,
    "growth": MODULES["growth"] + MODULES["web"],
    "workflows": MODULES["workflows"],
    "calls": MODULES["calls"] + MODULES["feature_calls"],
}

# --runs repeats these. The others load their data once, and repeat what is noisy themselves.
INTERLEAVED = ("send", "bulk", "drain", "drain-tasks", "orm", "features", "latency")
