/* Usage: run TASKS TOTALS FIRST SECOND. Runs a kernel on three files, and leaves it the first. */
#define _XOPEN_SOURCE 700
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int kernel(void **arrays, long first, long end, void *scratch);

int main(int count, char **words) {
    void *arrays[3];
    if (count != 5) return 2;
    for (int n = 0; n < 3; n++) {
        int file = open(words[2 + n], O_RDWR);
        size_t size = (size_t)lseek(file, 0, SEEK_END);
        arrays[n] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (arrays[n] == MAP_FAILED) return 2;
    }
    return kernel(arrays, 0, atol(words[1]), NULL);
}
