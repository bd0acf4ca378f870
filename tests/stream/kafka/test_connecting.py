import logging

import pytest
from kafka.errors import KafkaTimeoutError

from graphvigil.stream import kafka
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.connections import Broker

REFUSED = "SaslAuthenticationFailedError: invalid credentials"


@pytest.mark.parametrize(
    ("causes", "told"),
    [
        ([REFUSED, "KafkaTimeoutError"], "it refused the login"),
        ([REFUSED, "RequestTimedOutError"], "it refused the login"),
        (["KafkaTimeoutError", REFUSED], "it refused the login"),
        (["RequestTimedOutError"], "it gave no proper answer"),
    ],
)
def test_an_attempt_that_the_deadline_cut_short_hides_no_earlier_cause(causes, told, monkeypatch):
    def fail(**options):
        for cause in causes:
            logging.getLogger("kafka.net").error("broker: Connection lost: %s", cause)
        raise KafkaTimeoutError

    monkeypatch.setattr(kafka, "Consumer", fail)
    with pytest.raises(InputError, match=told):
        kafka.consumer(Broker(bootstrap_servers="127.0.0.1:1"))
