"""Read-only databases, failovers, search paths and rights."""

import pytest
from support.postgres_server import running_postgres
from support.stores import put
from support.waiting import eventually

from interlock import Principal, RunBusy, StorageError, tool
from interlock.checkpointers import Postgres
from interlock.core.storage import Letter, Query
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

ANA = Principal("ana")


@pytest.fixture
def database(postgres_server):
    return postgres_server.empty_database()


def payer(store, payments):
    @tool(effect="write", ask=False, key="invoice")
    def pay(invoice: str) -> str:
        """Pay an invoice."""
        payments.append(invoice)
        return "paid"

    return agent_loop().compile(Scripted([Propose("pay", invoice="A"), "Paid."]), [pay], "Pay.", store)


def set_default(server, url, setting):
    server.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def test_a_database_that_is_writable_again_is_written_to_at_once(postgres_server, database):
    payments, store = [], Postgres(database, timeout=0.3)
    put(store, "a")
    set_default(postgres_server, database, "default_transaction_read_only = on")
    postgres_server.drop_connections()
    with pytest.raises(StorageError, match="read-only"):
        payer(store, payments).run("Pay")
    assert store.read("a") == ["{}"]
    set_default(postgres_server, database, "default_transaction_read_only = off")
    assert (payer(store, payments).run("Pay").status, payments) == ("completed", ["A"])


def test_a_lease_is_renewed_again_once_the_database_is_writable(postgres_server, database):
    store = Postgres(database, lease=1, timeout=0.2)
    hold = store.acquire("a")
    set_default(postgres_server, database, "default_transaction_read_only = on")
    postgres_server.drop_connections()
    lapsed = "SELECT 1 FROM interlock_holds WHERE expires < date_part('epoch', now())"
    eventually(lambda: postgres_server.sql(lapsed, database))
    set_default(postgres_server, database, "default_transaction_read_only = off")
    eventually(lambda: not postgres_server.sql(lapsed, database))
    with pytest.raises(RunBusy):
        Postgres(database).acquire("a")
    Postgres(database).request_cancel("a")
    eventually(lambda: hold.cancelled)


def test_a_store_follows_a_failover():
    with running_postgres() as primary, running_postgres(primary) as standby:
        both = primary.url.replace(f"127.0.0.1:{primary.port}", f"127.0.0.1:{standby.port},127.0.0.1:{primary.port}")
        store, reader = Postgres(both, timeout=30), Postgres(standby.url, timeout=0.2)
        hold = store.acquire("a")
        store.append(hold, 0, "1")
        eventually(lambda: standby.sql("SELECT 1 FROM pg_tables WHERE tablename = 'interlock_format'"))
        eventually(lambda: reader.read("a"))
        with pytest.raises(StorageError, match="read-only"):
            reader.acquire("b")
        primary.stop()
        standby.promote()
        store.append(hold, 1, "2")
        reader.request_cancel("a")
        eventually(lambda: hold.cancelled)
        assert reader.read("a") == ["1", "2"]
        store.release(hold)
        store.close()
        reader.close()


@pytest.mark.parametrize("change", ["CREATE SCHEMA interlock", "ALTER DATABASE {name} SET search_path = other, public"])
def test_a_new_first_schema_starts_no_second_store(postgres_server, database, change):
    payments, running = [], Postgres(database)
    payer(running, payments).run("Pay", principal=ANA)
    postgres_server.sql(f"CREATE SCHEMA other; {change.format(name=database.rpartition('/')[2])}", database)
    for store in running, Postgres(database):
        assert payer(store, payments).run("Pay", principal=ANA).status == "paused_for_approval"
    assert payments == ["A"]


def test_a_store_that_left_the_search_path_is_not_replaced(postgres_server, database):
    put(running := Postgres(database), "a")
    postgres_server.sql("CREATE SCHEMA other", database)
    set_default(postgres_server, database, "search_path = other")
    postgres_server.drop_connections()
    assert running.read("a") == ["{}"]
    running.close()
    assert running.read("a") == ["{}"]
    with pytest.raises(StorageError, match=r"no longer on the search path.*search_path%3Dpublic"):
        Postgres(database).read("a")
    assert Postgres(f"{database}?options=-csearch_path%3Dother").read("a") == []


def test_of_two_stores_on_one_path_only_the_url_can_choose(postgres_server, database):
    def at(path):
        return Postgres(f"{database}?options=-csearch_path%3D{path}")

    postgres_server.sql("CREATE SCHEMA interlock", database)
    put(at("public"), "in public")
    put(at("interlock"), "in interlock")
    with pytest.raises(StorageError, match="each of the schemas interlock, public"):
        Postgres(database).read("a")
    assert [run.id for run in at("interlock,public").headers(Query())] == ["in interlock"]


def test_a_schema_may_have_any_name(postgres_server, database):
    postgres_server.sql('CREATE SCHEMA "A ""b"", %s {c}"', database)
    set_default(postgres_server, database, 'search_path = missing, "A ""b"", %s {c}"')
    put(Postgres(database), "a")
    assert Postgres(database).read("a") == ["{}"]


def test_a_role_with_only_table_rights_can_do_everything(postgres_server, database):
    role, url = postgres_server.new_role(database)
    postgres_server.sql("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC", database)
    Postgres(database).read("creates the tables")
    postgres_server.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}", database)
    payments, store = [], Postgres(url)
    agent = payer(store, payments)
    run = agent.run("Pay", principal=ANA)
    agent.remember(ANA, "She likes tea.")
    store.request_cancel(run.id)
    store.post(run.id, Letter("one", "{}", 1.0))
    store.discard(run.id, "one")
    store.delete(store.acquire(run.id))
    assert (payments, len(agent.memories(ANA)), store.read(run.id)) == (["A"], 1, [])


def test_missing_rights_are_named_and_start_no_second_store(postgres_server, database):
    role, url = postgres_server.new_role(database)
    store = Postgres(f"{url}?options=-csearch_path%3Dagents,public")

    def refused(cause, then):
        with pytest.raises(StorageError, match=cause):
            put(store, "a")
        postgres_server.sql(then, database)

    refused("may not create them in the schema public", f"GRANT CREATE ON SCHEMA public TO {role}")
    postgres_server.sql("CREATE SCHEMA agents", database)
    Postgres(f"{database}?options=-csearch_path%3Dagents").read("creates the tables")
    postgres_server.sql("REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA agents FROM PUBLIC", database)
    refused("lacks USAGE", f"GRANT USAGE ON SCHEMA agents TO {role}")
    refused("denied for table.*needs SELECT", f"GRANT ALL ON ALL TABLES IN SCHEMA agents TO {role}")
    refused("denied for function.*EXECUTE", f"GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA agents TO {role}")
    put(store, "a")
    assert postgres_server.sql("SELECT run_id FROM agents.interlock_entries", database) == [("a",)]


def test_a_schema_that_does_not_exist_is_named(postgres_server):
    with pytest.raises(StorageError, match=r"no schema on the search path \(typo\)"):
        Postgres(f"{postgres_server.url}?options=-csearch_path%3Dtypo").read("a")
