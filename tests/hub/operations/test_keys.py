import pytest

from fleet_api.errors import FleethubError
from hub.server.opening import open_database
from hub.settings import Settings
from hub.store import blobs, schema
from hub.store.keyring import Keyring, MissingKeyError, new_key
from tests.support.hub import Hub, config_map

MANY = [config_map(f"c{number}") for number in range(60)]


def test_after_a_rotation_only_the_new_key_is_needed_and_no_member_notices(hub, database_url, command, monkeypatch):
    hub.add_member("east")
    hub.apply("shop", MANY)
    hub.converge()
    position, new = hub.agents["east"].held, new_key()
    reseal = blobs._reseal_blobs
    with Hub(database_url, keys=f"{new},{hub.keys}") as rolled:
        served = []

        def reseal_while_serving(txn, after):
            served.append(len(rolled.client.render("shop", "east").manifests))
            return reseal(txn, after)

        monkeypatch.setattr(blobs, "_reseal_blobs", reseal_while_serving)
        command("keys", "rotate", url=database_url, keys=rolled.keys)
        assert len(served) > 2 and set(served) == {60}
        assert "Encrypted 0 manifests" in command("keys", "rotate", url=database_url, keys=rolled.keys).stdout

    with Hub(database_url, keys=new) as after:
        assert {row.key_id for row in after.rows(schema.BlobRow)} == set(Keyring(new).ids)
        assert after.apply("shop", MANY).result == "Unchanged"
        hub.agents["east"].hub = after
        assert hub.agents["east"].sync().position == position
    with pytest.raises(MissingKeyError):
        Hub(database_url, keys=hub.keys)


def test_a_rotation_says_when_a_process_still_encrypts_with_the_old_key(database_url, keys, command, monkeypatch):
    new = new_key()
    with Hub(database_url, keys=f"{keys},{new}") as behind:
        rotate = blobs.Database.write

        def write_then_submit(database, function, *args, **options):
            result = rotate(database, function, *args, **options)
            if function is blobs._reseal_digest_key:
                behind.apply("shop", MANY[:1])
            return result

        monkeypatch.setattr(blobs.Database, "write", write_then_submit)
        refused = command("keys", "rotate", url=database_url, keys=f"{new},{keys}", status=1)

    assert "still encrypts with an older key" in refused.stderr


@pytest.mark.parametrize("text", ["\ufeff{}\r\n", "  {}  \n\n", '"{}"', "{}\n{other}\n", "{other}, {}"])
def test_the_key_file_is_read_however_it_was_saved(tmp_path, text):
    settings = Settings(data_dir=tmp_path)
    ids = open_database(settings).keyring.ids
    file = tmp_path / "encryption-keys"
    file.write_text(text.format(file.read_text().strip(), other=new_key()), encoding="utf-8", newline="")

    assert ids[0] in open_database(settings).keyring.ids


def test_a_lost_or_spoilt_key_file_is_never_replaced(tmp_path):
    settings, file = Settings(data_dir=tmp_path), tmp_path / "encryption-keys"
    open_database(settings)
    file.write_text(file.read_text()[:20])
    with pytest.raises(FleethubError, match=r"Key 1 in .*encryption-keys is not 32 bytes"):
        open_database(settings)
    file.unlink()
    with pytest.raises(FleethubError, match="encrypted, and no key is set"):
        open_database(settings)
    assert not file.exists()
