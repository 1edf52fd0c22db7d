"""The `host` argument that tools share."""

from typing import TYPE_CHECKING, Annotated

from wavelens.cloud import RENTED_HOST
from wavelens.runtime.replies import Json
from wavelens.tools.definition import Call

if TYPE_CHECKING:
    from wavelens.hosts.host import Host

HostName = Annotated[str | None, "An SSH host, [SSH_HOST/]docker:NAME or `rented`. Default: this machine."]


def host_named(call: Call, name: str | None) -> "Host":
    from wavelens.hosts.names import find_host

    return find_host(name, lambda machine: _rented_host(call) if machine == RENTED_HOST else None)


def bill_of(host: "Host") -> Json:
    """For a reply about work on `host`: the lease, if that is the rented machine or a container on it."""
    if host.machine != RENTED_HOST:
        return {}
    from wavelens.cloud.rental import load_rental
    from wavelens.tools.cloud.replies import lease_facts, lease_lines

    rental = load_rental()
    return {"lease": rental and {**lease_facts(rental), "summary": " ".join(lease_lines(rental))}}


def _rented_host(call: Call) -> "Host":
    """Never rents: a new droplet would have none of the caller's files."""
    from wavelens.cloud.renting import Wish, ready_droplet
    from wavelens.tools.cloud.replies import dealing

    with dealing(call) as fleet:
        refusal = "No droplet is rented. Rent one with `wavelens gpu up`, or with the cloud toolset."
        return ready_droplet(fleet, Wish(refusal)).host
