from jackline_server._cluster.socket_names import is_socket_on_another_host, new_socket_name


def test_only_a_socket_of_another_host_calls_for_a_node_url(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "one")
    address = f"unix:///data/nodes/{new_socket_name()}"
    assert not is_socket_on_another_host(address)
    monkeypatch.setattr("socket.gethostname", lambda: "two")
    assert is_socket_on_another_host(address)
    assert not is_socket_on_another_host("tls://one:8700")
