"""Customers for the demo. They browse and order through the example site's pages, over HTTP."""

import itertools
import random
import re
from collections.abc import Iterator
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

# Orders that end as dead jobs. The first orders are these, so that there is something to mend at once.
MISTAKES = [
    ("Espresso machine", {"quantity": 3}),
    ("Milk jug", {"email": "typo@example.invalid"}),
    ("Scales", {"postcode": "1O115"}),
]
PAGES_FOR_EACH_ORDER = 12
ORDERS_FOR_EACH_MISTAKE = 20


def visits(site: str) -> Iterator[None]:
    """Look at a page or place an order at each step, for ever."""
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def load(path: str, form: dict[str, object] | None = None) -> str:
        with browser.open(site + path, urlencode(form).encode() if form else None, timeout=30) as response:
            return response.read().decode()

    paths = {name: path for path, name in re.findall(r'href="(/products/\d+/)">([^<]+)', load("/"))}
    products = list(paths)

    def order(product: str, changes: dict[str, object]) -> None:
        form = {
            "csrfmiddlewaretoken": re.findall(r'csrfmiddlewaretoken" value="(\w+)', load(paths[product]))[0],
            "quantity": random.randint(1, 2),
            "email": f"customer{random.randrange(40)}@example.com",
            "postcode": random.randrange(10_000, 100_000),
        }
        load(paths[product], form | changes)

    for mistake in MISTAKES:
        yield order(*mistake)
    for number in itertools.count(1):
        usual = (random.choice(products), {})
        yield order(*(usual if number % ORDERS_FOR_EACH_MISTAKE else random.choice(MISTAKES)))
        for _ in range(PAGES_FOR_EACH_ORDER):
            load(paths[random.choice(products)])
            yield
