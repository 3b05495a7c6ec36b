// Package consumertest helps to test code that uses the package consumer.
package consumertest

import (
	"context"
	"maps"
	"sync"

	"tailrace/consumer"
)

// Store is a consumer.Store in memory. A service needs one that outlasts it, as its Source does.
type Store struct {
	mu        sync.Mutex
	rows      map[string]consumer.Row
	unseen    map[string]bool
	snapshots map[string]string
}

// NewStore returns an empty one.
func NewStore() *Store {
	return &Store{rows: map[string]consumer.Row{}, unseen: map[string]bool{}, snapshots: map[string]string{}}
}

// Documents returns a copy of what it holds, by id.
func (s *Store) Documents() map[string]consumer.Document {
	s.mu.Lock()
	defer s.mu.Unlock()
	documents := map[string]consumer.Document{}
	for id, row := range s.rows {
		documents[id] = row.Document
	}
	return documents
}

// Put implements consumer.Store.
func (s *Store) Put(_ context.Context, row consumer.Row) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rows[row.ID] = row
	delete(s.unseen, row.ID)
	return nil
}

// Delete implements consumer.Store.
func (s *Store) Delete(_ context.Context, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.rows, id)
	return nil
}

// Unsee implements consumer.Store.
func (s *Store) Unsee(_ context.Context, partition string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, row := range s.rows {
		s.unseen[id] = s.unseen[id] || row.Partition == partition
	}
	return nil
}

// Sweep implements consumer.Store.
func (s *Store) Sweep(_ context.Context, partition string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(
		s.rows,
		func(id string, row consumer.Row) bool { return s.unseen[id] && row.Partition == partition },
	)
	return nil
}

// Snapshot implements consumer.Store.
func (s *Store) Snapshot(_ context.Context, partition string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshots[partition], nil
}

// SetSnapshot implements consumer.Store.
func (s *Store) SetSnapshot(_ context.Context, partition, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshots[partition] = id
	return nil
}
