/* A static i386 or 32-bit Arm program, whose calls enter the kernel through the 32-bit table.
 *
 *   workload32 read PATH | unlink PATH | getppid COUNT | connect IPV4:PORT | exec PATH
 *
 * The exit status is the errno of the call that failed, 0 if none did, or 200 for bad usage. */

enum { EXIT = 1, READ = 3, WRITE = 4, OPEN = 5, UNLINK = 10, EXECVE = 11, GETPPID = 64 };
enum { AF_INET = 2, SOCK_STREAM = 1, BAD_USAGE = 200 };

#ifdef __arm__
enum { SOCKET = 281, CONNECT = 283 };

static long call(long number, long a, long b, long c) {
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r7 __asm__("r7") = number;
    __asm__ volatile("svc #0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
    return r0;
}

static long socket_call(long number, long a, long b, long c) {
    return call(number, a, b, c);
}

__asm__(".text\n"
        ".globl _start\n"
        "_start: mov r0, sp\n"
        "        bl start\n");
#else
enum { SOCKETCALL = 102, SOCKET = 1, CONNECT = 3 };

static long call(long number, long a, long b, long c) {
    long result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(a), "c"(b), "d"(c) : "memory");
    return result;
}

static long socket_call(long number, long a, long b, long c) {
    long arguments[] = {a, b, c};
    return call(SOCKETCALL, number, (long)arguments, 0);
}

__asm__(".text\n"
        ".globl _start\n"
        "_start: mov %esp, %eax\n"
        "        and $-16, %esp\n"
        "        sub $12, %esp\n"
        "        push %eax\n"
        "        call start\n");
#endif

static int same(const char *a, const char *b) {
    while (*a && *a == *b) {
        a++;
        b++;
    }
    return *a == *b;
}

/* Reads a decimal number, and steps over the separator behind it. */
static long take_number(const char **text) {
    long value = 0;
    while (**text >= '0' && **text <= '9') {
        value = value * 10 + (*(*text)++ - '0');
    }
    if (**text) {
        (*text)++;
    }
    return value;
}

static long print_file(const char *path) {
    static char buffer[4096];
    long file = call(OPEN, (long)path, 0, 0);
    if (file < 0) {
        return file;
    }
    long size;
    while ((size = call(READ, file, (long)buffer, sizeof buffer)) > 0) {
        call(WRITE, 1, (long)buffer, size);
    }
    return size;
}

static long connect_to(const char *text) {
    static unsigned char address[16] = {AF_INET};
    for (int octet = 0; octet < 4; octet++) {
        address[4 + octet] = take_number(&text);
    }
    long port = take_number(&text);
    address[2] = port >> 8;
    address[3] = port & 0xff;

    long socket = socket_call(SOCKET, AF_INET, SOCK_STREAM, 0);
    if (socket < 0) {
        return socket;
    }
    return socket_call(CONNECT, socket, (long)address, sizeof address);
}

static long perform(const char *step, const char *argument) {
    if (same(step, "read")) {
        return print_file(argument);
    }
    if (same(step, "unlink")) {
        return call(UNLINK, (long)argument, 0, 0);
    }
    if (same(step, "connect")) {
        return connect_to(argument);
    }
    if (same(step, "exec")) {
        const char *arguments[] = {argument, 0};
        return call(EXECVE, (long)argument, (long)arguments, 0);
    }
    if (same(step, "getppid")) {
        for (long count = take_number(&argument); count > 0; count--) {
            call(GETPPID, 0, 0, 0);
        }
        return 0;
    }
    return -BAD_USAGE;
}

/* The kernel leaves argc, then argv, on the stack. */
void start(const long *stack) {
    long result = -BAD_USAGE;
    if (stack[0] == 3) {
        result = perform((const char *)stack[2], (const char *)stack[3]);
    }
    call(EXIT, -result, 0, 0);
}
