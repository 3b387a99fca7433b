/* A library whose one function is called NAME. */
#include "work.h"

APART void NAME(double length) { burn(length); }
