"""Short ways to write scenarios. A node of order k has k CPUs and k gigabytes."""

import tomli_w

from runrig_cluster.simulation import scenario

ENDLESS = 1_000_000
HOUR = 3600


def nodes(count, order, name="node"):
    return {"name": name, "count": count, "cpus": order, "memory": f"{order}G"}


def job(name, order=1, tasks=ENDLESS, duration="100d", in_class=None, **more):
    found = {"name": name, "user": name, "cpus": order, "memory": f"{order}G", "tasks": tasks}
    return found | {"duration": duration} | ({"class": in_class} if in_class else {}) | more


def text(machines, jobs, **config):
    return tomli_w.dumps({"nodes": machines, "jobs": jobs, **config})


def simulate(machines, jobs, until=HOUR, schedulers=1, **config):
    parsed = scenario.parse(text(machines, jobs, **config), "scenario")
    return {each["name"]: each for each in scenario.run(parsed, until, schedulers)}


def column(found, name="running"):
    return {job: each[name] for job, each in found.items()}
