"""Saved prompts never cross cache groups, and cost a key nothing."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.cache import BRIEF_REPLY, HYBRID, Witness, caching, opening
from t.jobs import CHAT, frozen, restart
from t.monitoring import METRICS, wait_metric

ALICE = "secret-of-alice-01234567"
FINGERPRINT = hashlib.sha256(ALICE.encode()).digest()[:8][::-1].hex()

# The groups' names are those that could be mistaken for a key's own, or for that of no key.
KEYS = f"""\
alice   {ALICE}
bob     secret-of-bob     tokens=100000t/d
carol   secret-of-carol   cache=alice
dave    secret-of-dave    cache={FINGERPRINT}
erin    secret-of-erin    cache=keyless
partner secret-of-partner cache=alice
"""
STRANGERS = [ALICE, *(f"secret-of-{name}" for name in ("bob", "carol", "dave", "erin", "namesake"))]


class Caller(Witness):
    """Its secret chooses the location."""

    def post(self, path, body):
        secret = self.headers.get("x-api-key", "")
        prefix = "/other" if "namesake" in secret else "" if secret else "/open"
        return super().post(prefix + path, body)


@pytest.fixture
def server(nginx, standin, tmp_path):
    (tmp_path / "keys").write_text(KEYS)
    (tmp_path / "others").write_text("alice secret-of-namesake")
    config = caching(standin(**HYBRID), "cache_path cache;", location=f"moe_keys {tmp_path}/keys;")
    others = f"location /other/ {{ moe_pass test; moe_keys {tmp_path}/others; }}"
    return nginx(
        config.replace(METRICS, f"{METRICS} {others} location /open/ {{ moe_pass test; }}")
    )


def caller(server, secret):
    return Caller(server, {"x-api-key": secret} if secret else {})


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_only_keys_of_one_group_share(server, tier):
    messages = opening(tier, system=tier)
    callers = [caller(server, secret) for secret in ["", *STRANGERS]]
    for number, one in enumerate(callers):
        # Each is tried against all before it; on disk, against the keyless and alice.
        if tier == "disk" and number in (1, 2):
            restart(server)
        turn = one.ask(messages)
        assert turn.cached == 0
        # Nor may the status tell of another group's prompts.
        assert turn.status == "new"

    if tier == "disk":
        restart(server)
    partner = caller(server, "secret-of-partner")
    partner.seen = callers[3].seen
    for one in [*callers, partner]:
        one.ask(messages).check_frugal()


def test_requests_in_flight_share_only_within_a_group(server):
    body = {"messages": opening("flight", system="flight"), "max_tokens": 1}
    secrets = ["", ALICE, "secret-of-namesake", "secret-of-carol", "secret-of-partner"]
    with ThreadPoolExecutor(len(secrets)) as pool:
        with frozen(server.engine_pid()):
            usages = pool.map(lambda s: caller(server, s).post(CHAT, body)["usage"], secrets)
            wait_metric(server, "moe_requests_waiting", len(secrets))
        *strangers, carol, partner = (u["prompt_tokens_details"]["cached_tokens"] for u in usages)
    assert strangers == [0, 0, 0]
    assert min(carol, partner) == 0
    assert max(carol, partner) > 300


def test_cached_tokens_are_free(server):
    bob = caller(server, "secret-of-bob")

    def remaining():
        status = server.once("GET", "/v1/status", headers=bob.headers).json()
        return status["limits"]["tokens"]["remaining"]

    first = bob.ask(opening("free", 1000))
    before = remaining()
    second = bob.ask(first.then("more"))
    assert second.cached > 1000
    # The bucket refills by about a token a second.
    assert 0 < before - remaining() <= second.computed + BRIEF_REPLY["max_tokens"]
