/* A slow disk, for LD_PRELOAD. Each fdatasync appends a byte to $SYNC_LOG, and waits while $SYNC_HOLD exists. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int descriptor) {
    int log = open(getenv("SYNC_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    write(log, ".", 1);
    close(log);
    while (access(getenv("SYNC_HOLD"), F_OK) == 0) {
        usleep(1000);
    }
    return syscall(SYS_fdatasync, descriptor);
}
