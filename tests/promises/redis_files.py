"""Redis keys as a JSON file, which does not depend on the server's version."""

import json


def save(server, prefix, path):
    with server.client(decode_responses=True) as client:
        read = {"list": lambda key: client.lrange(key, 0, -1), "hash": client.hgetall}
        # Those that expire are the receipts of writes.
        keys = [key for key in sorted(client.keys(f"{prefix}*")) if client.ttl(key) == -1]
        data = {key: read[client.type(key)](key) for key in keys}
    path.write_text(json.dumps(data, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def restore(server, path):
    with server.client() as client:
        for key, value in json.loads(path.read_bytes()).items():
            client.delete(key)
            if isinstance(value, list):
                client.rpush(key, *value)
            else:
                client.hset(key, mapping=value)
