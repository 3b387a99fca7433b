/* Takes over Python's frame evaluator as `torch.compile` does, and counts the frames that it sees. */
void *_PyEval_EvalFrameDefault(void *, void *, int), *PyInterpreterState_Get(void);
void _PyInterpreterState_SetEvalFrameFunc(void *, void *(*)(void *, void *, int));

static int seen;

static void *evaluate(void *state, void *frame, int is_throwing) {
    seen++;
    return _PyEval_EvalFrameDefault(state, frame, is_throwing);
}

void install(void) { _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(), evaluate); }

int frames_seen(void) { return seen; }
