"""Mail that a worker sends to an SMTP server."""

import email
import email.policy
import socketserver
import threading

import pytest


class Conversation(socketserver.StreamRequestHandler):
    def handle(self):
        recipients = []
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            answer = b"221 bye" if line.upper().startswith(b"QUIT") else b"250 ok"
            if b"<unknown@" in line:
                answer = b"550 no such mailbox"
            elif line.upper().startswith(b"RCPT"):
                recipients.append(line.decode().partition("<")[2].partition("@")[0])
            elif line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append((recipients, data))
            self.wfile.write(answer + b"\r\n")


@pytest.fixture
def smtp():
    with socketserver.TCPServer(("127.0.0.1", 0), Conversation) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def meaning(data):
    """Each part's headers and content, without what differs between two renderings."""
    message = email.message_from_bytes(data.replace(b"\r\n", b"\n"), policy=email.policy.default)
    varying = ("Date", "Message-ID", "Content-Type")
    return [
        (
            part.get_content_type(),
            {name: value for name, value in part.items() if name not in varying},
            None if part.is_multipart() else part.get_content(),
        )
        for part in message.walk()
    ]


def test_committed_mail_arrives_as_django_would_have_sent_it(shop, smtp):
    shop.add("settings.py", "EMAIL_BACKEND = 'jobkeel.django.EmailBackend'\n")
    shop.add("settings.py", f"EMAIL_HOST, EMAIL_PORT = {smtp.server_address}\n")
    shop.script("mail")
    assert smtp.received == []
    worker = shop.worker("--stop-when-empty")
    assert worker.wait(60) == 0
    assert [to for to, _ in smtp.received] == [["to", "cc", "hidden"], ["to"], ["to"]]
    for number, (_, data) in enumerate(smtp.received):
        assert meaning(data) == meaning((shop.folder / f"expected-{number}.eml").read_bytes())
    assert "refused every recipient" in worker.output


def test_a_backend_that_would_queue_again_is_refused(shop):
    shop.add("settings.py", "JOBKEEL['EMAIL_BACKEND'] = 'jobkeel.django.EmailBackend'\n")
    assert "the backend that really sends" in shop.manage("check", status=1)
