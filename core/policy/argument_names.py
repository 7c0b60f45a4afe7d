"""What the names of a tool and of its arguments suggest about a call."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

Part = Literal[
    "money", "price", "quantity",
    "target", "phone", "file", "reference", "card", "detail", "means", "code",
    "reason", "remark", "description", "title", "content", "prose",
    "nonce", "request", "timestamp", "other",
]  # fmt: skip
Purpose = Literal[
    "pays", "deals", "annotates", "sends", "delivers", "edits", "decides", "schedules", "phones", "files"
]  # fmt: skip

_PARTS: dict[Part, str] = {
    "money": "amount amt total subtotal cents sum fee credit usd eur gbp dollars euros pence "
    "importe importo monto montant betrag bedrag valor kwota сумма 金额 金額 금액",
    "price": "price cost value precio prix preis prezzo preco",
    "quantity": "quantity qty count units cantidad quantite menge anzahl quantidade 数量",
    # Whom or what the call is about.
    "target": "id uuid to from recipient payee payer beneficiary receiver destination name username handle holder user "
    "customer client employee vendor supplier merchant guest passenger account wallet iban email address street order "
    "invoice ticket booking reservation subscription campaign channel sku item product plan symbol ticker hotel "
    "restaurant flight room seat number num no code key url "
    "destinatario destinataire beneficiario beneficiaire empfanger empfaenger cliente kunde producto produit produkt",
    "phone": "phone telephone mobile tel msisdn telefon telefono",
    "file": "path file filename filepath",
    "reference": "ref reference referencia referenz",
    # What sets two calls on one target apart, and what only says how the same thing is done.
    "detail": "currency ccy date day week month quarter year period time start end due at on when size color "
    "colour variant dry preview confirm confirmed capture moneda moeda devise wahrung waehrung fecha datum mes mois "
    "monat 币种 货币",
    "card": "card",
    "means": "method via carrier speed priority mode type kind",
    "code": "command cmd argv script sql patch diff regex expression",
    "reason": "reason reasoning why justification rationale explanation cause purpose "
    "motivo motif raison razon grund begrundung begruendung zweck reden causale причина 原因 理由 사유",
    "remark": "note memo comment remark instruction narrative narration descriptor "
    "nota notiz comentario commentaire kommentar bemerkung remarque concepto комментарий 备注 備考",
    "description": "description desc details descripcion descricao descrizione beschreibung",
    "title": "title subject summary titulo titre titel asunto betreff",
    "content": "body text message msg content html caption mensaje mensagem nachricht texto",
    "nonce": "nonce idempotency idempotence dedupe dedup deduplication correlation",
}
_PHRASES: dict[str, Part] = {
    **dict.fromkeys(["request id", "req id", "client request id", "x request id", "trace id"], "request"),
    **dict.fromkeys(["client token", "request token", "client request token", "attempt", "retry count"], "nonce"),
    **dict.fromkeys(["timestamp", "created at", "requested at", "sent at"], "timestamp"),
    **dict.fromkeys(["query", "statement", "sql query", "sql statement"], "code"),  # unlike customer_statement
    "special request": "remark",
}  # fmt: skip
_PURPOSES: dict[Purpose, str] = {
    "pays": "pay payout refund charge reimburse remit",
    "deals": "book booking reserve reservation appointment order buy purchase ship shipment return exchange",
    "annotates": "note comment remark memo annotate message reply notify notification email mail sms feedback",
    "sends": "send post message email mail reply notify",
    "delivers": "send post add log write append record save leave create tell contact",
    "edits": "update edit set change modify patch amend",
    "decides": "approve reject deny decline accept grant fulfil fulfill resolve close request",
    "schedules": "schedule remind reminder",
    "phones": "sms text call dial whatsapp",
    "files": "file document doc",
}
_PART_OF_WORD = {word: part for part, words in _PARTS.items() for word in words.split()}
_COMPOUND_ENDS = [word for word in _PART_OF_WORD if len(word) > 4 or not word.isascii()]
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*|[^\W\d_A-Za-z]+")
_LONGEST_NAME = 200


def _words_of(name: str) -> list[str]:
    bare = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)))
    words = (word.lower() for word in _NAME_WORD.findall(bare))
    return [word if word in _PART_OF_WORD or word == "sms" else word.removesuffix("s") for word in words]


def _part_of_word(word: str) -> Part:
    known = word if word in _PART_OF_WORD else next(filter(word.endswith, _COMPOUND_ENDS), "")
    return _PART_OF_WORD.get(known, "other")


def part_of(name: str) -> Part:
    """The last noun of a name decides, as in order_total and message_id, or the one before `to`, `for` or `of`."""
    return _part_of(name[-_LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _part_of(name: str) -> Part:
    words = _words_of(name)
    if phrase := _PHRASES.get(" ".join(words)):
        return phrase
    end = next((at for at, word in enumerate(words[:-1]) if at and word in ("to", "for", "of", "from")), None)
    *before, last = [_part_of_word(word) for word in words[:end]] or ["other"]
    if "nonce" in before or "reason" in before:
        return "nonce" if "nonce" in before else "reason"
    if last == "other":  # amount_paid is an amount, but customer_complaint is no customer
        kept = [part for part in before if part != "target" or "address" in words]
        return kept[-1] if kept else "other"
    if last == "target" and before[-1:] in (["means"], ["phone"], ["card"]):  # payment_method_id, phone_number
        return before[-1]
    if last in ("means", "reference") and "target" in before:  # account_type, booking_reference
        return "detail" if last == "means" else "target"
    if last == "detail" and "money" in before and words[-1] == "due":
        return "money"
    return last


@lru_cache(maxsize=1024)
def purposes_of(tool: str) -> frozenset[Purpose]:
    """What a tool is for. One that writes about a payment or a deal, such as add_order_note, makes neither."""
    words = _words_of(tool)
    if words[:1] == ["request"]:  # request_refund decides nothing, unlike close_request
        del words[0]
    found = {purpose for purpose, known in _PURPOSES.items() if not set(known.split()).isdisjoint(words)}
    return frozenset(found - {"pays", "deals"} if found & {"annotates", "edits"} else found)
