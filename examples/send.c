/* Send 8-bit B-scans from C, and send each again until it is acknowledged.
 *
 *   cc send.c -lzmq -o send
 *   ./send tcp://127.0.0.1:5555 ROWS COLUMNS < volume.raw
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zmq.h>

enum { TRIES = 30, TIMEOUT_MS = 2000 };

/* Returns 1 once the message is on the daemon's disk. Sending it twice stores it once. */
static int deliver(void *socket, const char *header, const void *pixels, size_t size) {
    char answer[1024];
    for (int try = 0; try < TRIES; try++) {
        zmq_send(socket, header, strlen(header), ZMQ_SNDMORE);
        zmq_send(socket, pixels, size, 0);
        int length = zmq_recv(socket, answer, sizeof answer - 1, 0);
        if (length < 0) continue; /* no answer in time */
        answer[length < (int)sizeof answer ? length : (int)sizeof answer - 1] = '\0';
        if (strstr(answer, "\"ok\": true")) return 1;
        fprintf(stderr, "%s\n", answer);
        if (!strstr(answer, "\"retry\": true")) return 0;
        zmq_poll(NULL, 0, TIMEOUT_MS); /* a portable sleep */
    }
    fprintf(stderr, "no acknowledgement after %d tries\n", TRIES);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s ADDRESS ROWS COLUMNS < volume.raw\n", argv[0]);
        return 2;
    }
    int rows = atoi(argv[2]), columns = atoi(argv[3]), on = 1, timeout = TIMEOUT_MS, index = 0;
    size_t size = (size_t)rows * columns;
    unsigned char *b_scan = malloc(size);
    long long run = time(NULL);
    char header[256];

    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_REQ);
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &timeout, sizeof timeout);
    zmq_setsockopt(socket, ZMQ_REQ_RELAXED, &on, sizeof on);   /* may send again without an answer */
    zmq_setsockopt(socket, ZMQ_REQ_CORRELATE, &on, sizeof on); /* and ignores the late one */
    if (!b_scan || zmq_connect(socket, argv[1])) {
        perror(argv[1]);
        return 1;
    }
    for (; fread(b_scan, size, 1, stdin) == 1; index++) {
        snprintf(header, sizeof header,
                 "{\"dtype\": \"uint8\", \"shape\": [%d, %d], \"run\": \"%lld\", \"scan\": \"left-eye\", \"index\": %d}",
                 rows, columns, run, index);
        if (!deliver(socket, header, b_scan, size)) return 1;
    }
    snprintf(header, sizeof header, "{\"run\": \"%lld\", \"scan\": \"left-eye\", \"end\": true, \"count\": %d}", run, index);
    return deliver(socket, header, "", 0) ? 0 : 1;
}
