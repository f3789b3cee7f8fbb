// Package model drives the real driver through random histories on a simulated
// machine, and checks the seven rules of docs/lifecycle.md after every event.
//
// All runs in process and on a simulated clock. A seed fixes the events of a
// history, but not the order of goroutines, so a failure prints the whole history.
package model
