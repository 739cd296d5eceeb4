package queue

// Remembered returns the number of lanes and lines that the queue keeps.
func (q *Queue) Remembered() int { return len(q.lanes) + len(q.lines) }
