/* Prints the VALUE that each way of including gives. /proc/self/cwd is an absolute path that a node does not share. */
#include "support.h"

#define KERNEL "\nkernel void k(global long *out) { *out = VALUE; }"

static void show(const char *source, const char *options) {
    cl_program program = program_from(source);
    if (clBuildProgram(program, 0, NULL, options, NULL, NULL)) printf("\n%s", log_of(program));
    else printf("%ld ", result_of(program));
}

int main(void) {
    set_up();
    show("#include \"here.h\"" KERNEL, "-I inc");
    show("#include <outer.h>" KERNEL, "-I inc");
    show("#define NAME \"named.h\"\n#include NAME" KERNEL, "-Iinc/");
    show("#define Q(x) #x\n#define TEXT(x) Q(x)\n#include TEXT(NAME)" KERNEL, "-I./inc -DNAME=named.h");
    show("#define Q(x) #x\n#define PASTED(n) Q(pasted_##n.h)\n#include PASTED(4)" KERNEL, "-I inc");
    show("#include \"spaced.h\"" KERNEL, "-I \"two words\"");
    show("#include \"twice.h\"" KERNEL, "-I absent -I first -I inc");
    show("#include \"/proc/self/cwd/up.h\"" KERNEL, NULL);
    show("#include \"named.h\"" KERNEL, "-I /proc/self/cwd/inc");

    /* A header that changes is sent again. */
    FILE *file = fopen("here.h", "w");
    fputs("#define VALUE 7", file), fflush(file);
    show("#include \"here.h\"" KERNEL, NULL);
    rewind(file), fputs("#define VALUE 1", file), fclose(file);

    show("#include \"broken.h\"", "-I inc");
}
