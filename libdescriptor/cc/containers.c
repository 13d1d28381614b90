// Bodies for the parts of std::map, std::set and std::list that GCC's C++ library keeps in its shared
// object. They move pointers, so shadows must follow them. Only derivatives use these.
#include <stdbool.h>

// A tree's header is red. Its parent is the root, and its children are the first and last nodes.
typedef struct Node {
    int black;
    struct Node *parent, *left, *right;
} Node;

Node* next(Node*) __asm__("_ZSt18_Rb_tree_incrementPSt18_Rb_tree_node_base");
Node* next_const(Node*) __asm__("_ZSt18_Rb_tree_incrementPKSt18_Rb_tree_node_base");
Node* previous(Node*) __asm__("_ZSt18_Rb_tree_decrementPSt18_Rb_tree_node_base");
Node* previous_const(Node*) __asm__("_ZSt18_Rb_tree_decrementPKSt18_Rb_tree_node_base");
void insert(bool, Node*, Node*, Node*) __asm__("_ZSt29_Rb_tree_insert_and_rebalancebPSt18_Rb_tree_node_baseS0_RS_");
Node* erase(Node*, Node*) __asm__("_ZSt28_Rb_tree_rebalance_for_erasePSt18_Rb_tree_node_baseRS_");

static bool is_black(const Node* node) { return !node || node->black; }
static bool is_header(const Node* node) { return !node->black && node->parent->parent == node; }
static Node* child(Node* node, bool right) { return right ? node->right : node->left; }

// Both children are always written. A store to one or the other would blur which bytes of a node hold pointers.
static void attach(Node* node, bool wanted, bool right, Node* target) {
    Node *left = node->left, *other = node->right;
    node->left = wanted && !right ? target : left;
    node->right = wanted && right ? target : other;
}

static Node* step(Node* node, bool right) {
    if (child(node, right)) {
        for (node = child(node, right); child(node, !right);) node = child(node, !right);
        return node;
    }
    while (!is_header(node->parent) && node == child(node->parent, right)) node = node->parent;
    return node->parent;
}

Node* next(Node* node) { return step(node, true); }
Node* next_const(Node* node) { return next(node); }
Node* previous(Node* node) { return is_header(node) ? node->right : step(node, false); }
Node* previous_const(Node* node) { return previous(node); }

// Make a node's parent lead to another in its place.
static void replace(Node* node, Node* other, Node* header) {
    Node *above = node->parent, *root = header->parent;
    attach(above, above != header, node == above->right, other);
    header->parent = above == header ? other : root;
    if (other) other->parent = above;
}

// Swap a node with its parent, keeping the order.
static void lift(Node* node, Node* header) {
    Node* parent = node->parent;
    const bool right = node == parent->right;
    Node* inner = child(node, !right);
    attach(parent, true, right, inner);
    if (inner) inner->parent = parent;
    replace(parent, node, header);
    attach(node, true, !right, parent);
    parent->parent = node;
}

// Red-black insertion: Cormen, Leiserson, Rivest and Stein, Introduction to Algorithms, section 13.3.
void insert(bool left, Node* node, Node* parent, Node* header) {
    node->black = 0, node->parent = parent, node->left = node->right = 0;
    if (parent == header) {
        header->parent = header->left = header->right = node;
    } else {
        attach(parent, true, !left, node);
        attach(header, parent == child(header, !left), !left, node);
    }
    while (node != header->parent && !(parent = node->parent)->black) {
        Node* above = parent->parent;
        const bool right = parent == above->right;
        Node* uncle = child(above, !right);
        above->black = 0;
        if (uncle && !uncle->black) {
            parent->black = uncle->black = 1;
            node = above;
            continue;
        }
        if (node == child(parent, !right)) lift(parent = node, header);
        parent->black = 1;
        lift(parent, header);
        break;
    }
    header->parent->black = 1;
}

// Section 13.4. The paths through `node`, a child of `parent` that may be null, lack one black node.
static void restore(Node* node, Node* parent, Node* header) {
    while (parent != header && is_black(node)) {
        const bool right = node != parent->left;
        Node* sibling = child(parent, !right);
        if (!sibling->black) {
            sibling->black = 1, parent->black = 0;
            lift(sibling, header);
            sibling = child(parent, !right);
        }
        if (is_black(sibling->left) && is_black(sibling->right)) {
            sibling->black = 0;
            node = parent, parent = node->parent;
            continue;
        }
        if (is_black(child(sibling, !right))) lift(sibling = child(sibling, right), header);
        sibling->black = parent->black;
        parent->black = child(sibling, !right)->black = 1;
        lift(sibling, header);
        return;
    }
    if (node) node->black = 1;
}

Node* erase(Node* node, Node* header) {
    const bool is_first = node == header->left, is_last = node == header->right;
    Node *first = is_first ? next(node) : header->left, *last = is_last ? step(node, false) : header->right;
    header->left = first, header->right = last;
    // What leaves its place: the node, or else the next one, which has no left child and then stands in for it.
    Node* moved = node->left && node->right ? next(node) : node;
    Node *heir = moved->left ? moved->left : moved->right, *parent = moved->parent;
    const bool was_black = moved->black;
    replace(moved, heir, header);
    if (moved != node) {
        replace(node, moved, header);
        moved->black = node->black, moved->left = node->left, moved->right = node->right;
        moved->left->parent = moved;
        if (moved->right) moved->right->parent = moved;
        if (parent == node) parent = moved;
    }
    if (was_black) restore(heir, parent, header);
    return node;
}

typedef struct Link {
    struct Link *next, *previous;
} Link;

void hook(Link*, Link*) __asm__("_ZNSt8__detail15_List_node_base7_M_hookEPS0_");
void unhook(Link*) __asm__("_ZNSt8__detail15_List_node_base9_M_unhookEv");
void transfer(Link*, Link*, Link*) __asm__("_ZNSt8__detail15_List_node_base11_M_transferEPS0_S1_");
void reverse(Link*) __asm__("_ZNSt8__detail15_List_node_base10_M_reverseEv");
void swap(Link*, Link*) __asm__("_ZNSt8__detail15_List_node_base4swapERS0_S1_");

static void join(Link* link, Link* following) { link->next = following, following->previous = link; }

void hook(Link* link, Link* before) { join(before->previous, link), join(link, before); }
void unhook(Link* link) { join(link->previous, link->next); }

// Move the links from `first` up to `end`.
void transfer(Link* before, Link* first, Link* end) {
    if (before == end) return;
    Link* last = end->previous;
    join(first->previous, end), join(before->previous, first), join(last, before);
}

void reverse(Link* head) {
    Link* link = head;
    do {
        Link* following = link->next;
        link->next = link->previous, link->previous = following;
        link = following;
    } while (link != head);
}

// Make a list's head, which may be empty, hold the links that another held.
static void adopt(Link* head, Link* first, Link* last, Link* other) {
    join(head, first == other ? head : first), join(first == other ? head : last, head);
}

void swap(Link* a, Link* b) {
    Link *first = a->next, *last = a->previous;
    adopt(a, b->next, b->previous, b), adopt(b, first, last, a);
}
