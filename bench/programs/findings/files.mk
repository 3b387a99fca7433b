# Six short files and a long one. Each is made of that many functions.
FUNCTIONS = 250
long.c: FUNCTIONS = 1200
short: a.o b.o c.o d.o e.o f.o
.SECONDARY:
%.o: %.c
	gcc -O2 -c $< -o $@
%.c:
	seq $(FUNCTIONS) | sed 's/.*/int f&(int *p) { int s = 0; for (int i = 0; i < &; i++) s += p[i] * i ^ s; return s; }/' > $@
