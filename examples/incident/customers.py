"""A day in the shop: 2,000 calls by 20 customers, of whom two pay for the same order."""

import json
import random
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.client import HTTPConnection

from shop import USERS, Json

CALLS = 2000
FIRST_NAMES = ["Adaeze", "Bohdan", "Chiara", "Dmitri", "Elif"]
LAST_NAMES = ["Okafor", "Lindqvist", "Tanaka", "Moreau"]


@dataclass
class Customer:
    user: str
    name: str
    email: str
    phone: str
    card: str
    password: str = field(default_factory=secrets.token_urlsafe)
    token: str = ""


def customers() -> list[Customer]:
    names = [f"{first} {last}" for first in FIRST_NAMES for last in LAST_NAMES]
    return [
        Customer(
            user,
            name,
            email=f"{name.lower().replace(' ', '.')}@mail.test",
            phone=f"+44 7700 900{number:03}",
            card=f"4000 0566 5566 {5500 + number}",
        )
        for number, (user, name) in enumerate(zip(USERS, names, strict=True))
    ]


class Day:
    def __init__(self, url: str, everyone: list[Customer]) -> None:
        self.connection = HTTPConnection(url.removeprefix("http://"))
        self.everyone = everyone
        self.random = random.Random(1)
        self.calls = 0

    def call(self, customer: Customer, path: str, body: Json | None = None) -> Json:
        headers = {"Authorization": f"Bearer {customer.token}"} if customer.token else {}
        if body is None:
            self.connection.request("GET", path, headers=headers)
        else:
            headers["Content-Type"] = "application/json"
            self.connection.request("POST", path, json.dumps(body), headers)
        self.calls += 1
        return dict(json.load(self.connection.getresponse()))

    def purchase(self, payers: list[str]) -> Iterator[object]:
        """It pauses after each call, so that other purchases can come between."""
        owner, guest = self.random.sample(self.everyone, 2)
        contact = {"name": owner.name, "email": owner.email, "phone": owner.phone}
        note = f"Ask for {owner.name.split()[0]}, or ring {guest.phone}"
        cents = self.random.randrange(500, 9000)
        yield (order := self.call(owner, "/orders", {"cents": cents, **contact, "note": note}))
        yield self.call(owner, f"/orders/{order['id']}")
        if "guest" in payers:
            invitation = {"order_id": order["id"], "guest": guest.user}
            yield (invitation := self.call(owner, "/invitations", invitation))
            yield self.call(guest, f"/invitations/{invitation['id']}/accept", {})
        for payer in [guest if payer == "guest" else owner for payer in payers]:
            yield self.call(payer, f"/orders/{order['id']}/pay", {"card": payer.card})

    def run(self) -> None:
        for customer in self.everyone:
            login = {"user": customer.user, "password": customer.password}
            customer.token = self.call(customer, "/login", login)["token"]
        usual = [[], ["owner"], ["owner", "owner"], ["guest"], ["owner", "guest"]]
        purchases: list[Iterator[object]] = []
        is_incident_due = True
        while self.calls < CALLS:
            if is_incident_due and self.calls > 700:
                purchases.append(self.purchase(["guest", "owner"]))
                is_incident_due = False
            elif len(purchases) < 40:
                purchases.append(self.purchase(self.random.choice(usual)))
            elif next(purchase := self.random.choice(purchases), None) is None:
                purchases.remove(purchase)
        self.connection.close()
